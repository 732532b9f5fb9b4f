"""Reading settings: a preset, overlaid by the user's YAML file, overlaid by command-line options."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ncedge.errors import UsageError, check_choice
from ncedge.formats.validation import checked
from ncedge.formats.yaml_files import check_case, read_yaml
from ncedge.settings.config import KINDS, Config
from ncedge.settings.counting import COUNT

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.yaml"))}
_PATCHES_TO_COUNT = 400  # on the few of `fast`, small parts are miscounted


def load_config(
    preset: str = "default",
    file: Path | None = None,
    backbone: str | None = None,
    counts: Sequence[str] = (),
    counter: str | None = None,
    **options: Any,
) -> Config:
    """Validated settings. `options` are top-level keys, and None means not given."""
    check_choice("preset", preset, PRESETS)
    settings, typed = read_yaml(PRESETS[preset]), {}
    if file:
        typed = read_yaml(file)
        check_case(typed.get("encoders"), settings["encoders"], f"{file}: encoders.")
        check_case(typed.get("branches"), [*settings["branches"], COUNT], f"{file}: branches.")
        settings = _anchor_paths(validate_config(_overlay(settings, typed), file), file.parent)
    if counts:
        settings = _overlay(settings, {"branches": {COUNT: {"kind": "count", "concepts": list(counts)}}})
    if counter:
        if COUNT not in settings["branches"]:
            raise UsageError("--counter needs something to count; add --count NAME")
        settings["branches"][COUNT]["counter"] = counter
    config = validate_config(settings := settings | {key: v for key, v in options.items() if v is not None})
    if (config.piece or config.free_pose) and (config.ignore or config.counting):
        raise UsageError(
            "--ignore and --count are tied to the frame, so they cannot go with --piece or --free-pose; "
            "--roi can leave out a margin"
        )
    if config.counting and "patches" not in typed and not options.get("patches"):
        settings["patches"] = max(config.patches, _PATCHES_TO_COUNT)
    if backbone:
        settings["encoders"][next(iter(config.used_encoders))] = backbone
    return validate_config(settings)


def validate_config(settings: dict[str, Any], origin: object = "") -> Config:
    """`origin` goes before a message, to say where the settings came from."""

    def table(keys: list[str]) -> Any:
        return KINDS[settings["branches"][keys[1]]["kind"]] if keys[0] == "branches" and len(keys) == 3 else None

    return checked(Config, settings, origin, table=table)


def _anchor_paths(config: Config, folder: Path) -> dict[str, Any]:
    """Read a file's relative paths from its own folder."""
    settings = config.model_dump()
    if config.ignore:
        settings["ignore"] = str(folder / config.ignore)
    if config.piece:
        settings["piece"]["image"] = str(folder / config.piece.image)
    settings["encoders"] |= {name: str(folder / at) for name, at in config.encoders.items() if (folder / at).is_dir()}
    if config.counting:
        settings["branches"][COUNT] = config.counting.anchored(folder).model_dump()
    return settings


def _overlay(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Merge mappings at every level. A null removes its key."""
    merged = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _overlay(base[key], value)
        elif value is None and key in base:
            del merged[key]
        else:
            merged[key] = value
    return merged
