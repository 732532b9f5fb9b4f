"""The `info` command."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from ncedge import __version__
from ncedge.cli.options import Json
from ncedge.cli.output import print_json, print_table
from ncedge.errors import NcedgeError, require


def info(
    folder: Annotated[
        Path | None, Argument(metavar="[MODEL|BUNDLE|STATION.yaml]", help="Leave out for this machine.")
    ] = None,
    json: Json = False,
) -> None:
    """Describe a model or a bundle, check a station's connections, or say what this machine can run."""
    from ncedge.station.settings import is_station_file

    if not folder:
        _describe_machine(json)
    elif is_station_file(folder) and not folder.is_dir():
        _check_station(folder, json)
    else:
        _describe_folder(folder, json)


def _check_station(file: Path, json: bool) -> None:
    require("station")
    from ncedge.station.checks import check_station
    from ncedge.station.settings import from_file

    given = {key: os.environ[name] for key in ("token", "mqtt") if os.environ.get(name := f"NCEDGE_{key.upper()}")}
    found = check_station(from_file(file, **given))
    if json:
        print_json({name: {"works": works, "detail": detail} for name, (works, detail) in found.items()})
    else:
        print_table((name, "ok" if works else "MEND", detail) for name, (works, detail) in found.items())
    if not all(works for works, _ in found.values()):
        raise Exit(1)


def _describe_machine(json: bool) -> None:
    from ncedge.runtime.backends.choice import survey
    from ncedge.settings.loading import PRESETS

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
    from ncedge.formats.description import describe_folder

    found = describe_folder(folder)
    if json:
        print_json(found)
        return
    size, config = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()), found["config"]
    read = {branch["encoder"] for branch in config["branches"].values()}
    rows = [
        ("kind", "{kind}, format {format}, written by ncedge {ncedge}".format_map(found)),
        ("checksum", f"{found['checksum'][:12]}, {size / 1e6:.0f} MB, intact"),
        ("preset", found["preset"]),
        ("encoders", ", ".join(source for name, source in config["encoders"].items() if name in read)),
    ]
    for family in found["families"]:
        shape = family["geometry"]
        tiles = "" if shape["tile"] == shape["size"] else ", in tiles of {}×{}".format(*shape["tile"])
        rows.append(
            (
                "input",
                "{}×{}".format(*shape["size"]) + tiles + (f", from {tuple(shape['roi'])}" if shape["roi"] else ""),
            )
        )
        if locator := shape.get("locator"):
            one = "found and aligned" if locator["aligned"] else "its place, angle and size are checked"
            rows.append(("part", "each piece is found and judged" if locator["several"] else one))
        rows.append(
            ("branches", ", ".join([branch["name"] for branch in family.get("branches", ())] or config["branches"]))
        )
        for each in family["products"]:
            rows.append(("product", f"{each['name']}: {each['images']} images"))
            rate = f"{100 * each['false_reject']:g}% false rejects"
            trained = f"as trained on {each['calibration_images']} images, for {rate}"
            approved = "{limit_factor:.4g} times the trained one, {limit_origin}".format_map(each)
            rows.append(("limit", approved if each["limit_origin"] else trained))
    if "precision" in found:
        rows.append(("precision", "{precision}, batch {batch}".format_map(found)))
        rows.append(("review band", f"from {found['review']}" if found["review"] else "none"))
        rows.append(("min region", f"{found['min_region']} pixels" if found["min_region"] else "none"))
        rows += [("engine", name) for name in found["engines"] or ["none"]]
    print_table(rows)


COMMANDS = (info,)
