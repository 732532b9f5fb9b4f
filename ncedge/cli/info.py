"""The `info` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from ncedge import __version__
from ncedge.cli.options import Json
from ncedge.cli.output import print_json, print_table
from ncedge.errors import NcedgeError, require


def info(
    folder: Annotated[Path | None, Argument(metavar="[MODEL|BUNDLE]", help="Leave out for this machine.")] = None,
    json: Json = False,
) -> None:
    """Describe a model or a bundle, or say what this machine can run."""
    _describe_folder(folder, json) if folder else _describe_machine(json)


def _describe_machine(json: bool) -> None:
    from ncedge.config_files import PRESETS
    from ncedge.runtime.backends.choice import survey

    abilities = {}
    for name, extras in (
        ("train", ["train"]),
        ("export", ["train", "cpu"]),
        ("export for RTX", ["train", "cpu", "rtx"]),
    ):
        try:
            require(*extras)
            abilities[name] = (True, "installed")
        except NcedgeError as error:
            abilities[name] = (False, str(error))
    groups = {"backends": survey(), "workstation": abilities}
    if json:
        records = {
            group: {name: {"available": able, "detail": detail} for name, (able, detail) in found.items()}
            for group, found in groups.items()
        }
        print_json({"ncedge": __version__, **records, "presets": list(PRESETS)})
        return
    print(f"ncedge {__version__}, with the presets {', '.join(PRESETS)}")
    print_table((n, "yes" if able else "no", why) for found in groups.values() for n, (able, why) in found.items())


def _describe_folder(folder: Path, json: bool) -> None:
    from ncedge.manifests import BundleManifest, ModelManifest
    from ncedge.storage import kind_of, read_manifest

    is_model = kind_of(folder) == ModelManifest.KIND
    manifest = read_manifest(folder, ModelManifest) if is_model else read_manifest(folder, BundleManifest)
    engines = sorted(path.name for path in folder.glob("engines/*.engine"))
    if json:
        print_json(manifest.document() | {"checksum": manifest.checksum, "engines": engines})
        return
    geometry, size = (manifest.geometry, sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()))
    tiles = "" if geometry.tile == geometry.size else ", in tiles of {}×{}".format(*geometry.tile)
    rows = [
        ("kind", f"{manifest.KIND}, format {manifest.FORMAT}, written by ncedge {manifest.ncedge}"),
        ("checksum", f"{manifest.checksum[:12]}, {size / 1e6:.0f} MB, intact"),
        ("preset", manifest.preset),
        ("input", "{}×{}".format(*geometry.size) + tiles + (f", from {geometry.roi}" if geometry.roi else "")),
        ("encoders", ", ".join(manifest.config.used_encoders.values())),
        (
            "branches",
            ", ".join(manifest.branches if isinstance(manifest, BundleManifest) else manifest.config.branches),
        ),
        *(
            ("product", f"{p.name}: {p.images} images, {100 * p.false_reject:g}% limit from {p.calibration_images}")
            for p in manifest.products
        ),
    ]
    if isinstance(manifest, BundleManifest):
        rows.append(("precision", f"{manifest.precision}, batch {manifest.batch}"))
        rows.append(("review band", f"from {manifest.review}" if manifest.review else "none"))
        rows.append(("min region", f"{manifest.min_region} pixels" if manifest.min_region else "none"))
        rows += [("engine", name) for name in engines or ["none"]]
    print_table(rows)
