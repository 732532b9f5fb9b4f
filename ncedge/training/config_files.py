"""Reading settings: a preset, overlaid by the user's YAML file, overlaid by command-line options."""

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ncedge.branches.counting.settings import counting_options
from ncedge.branches.registry import KINDS
from ncedge.calibration.limits import Fusion
from ncedge.errors import UsageError, check_choice
from ncedge.formats.products import RegionFilter
from ncedge.formats.storage import Schema
from ncedge.formats.yaml_files import check_case, read_yaml
from ncedge.training.config import Config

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
        check_case(typed.get("branches"), [*settings["branches"], "count"], f"{file}: branches.")
        settings = _overlay(settings, _with_fine_encoder(typed, settings))
        settings = _anchor_paths(validate_config(settings, f"{file}: "), file.parent)
    settings = _overlay(settings, counting_options(settings, counts, counter))
    settings = _overlay(settings, {key: value for key, value in options.items() if value is not None})
    config = validate_config(settings, "")
    if "count" in config.branches and "patches" not in typed and not options.get("patches"):
        settings["patches"] = max(config.patches, _PATCHES_TO_COUNT)
    if backbone:
        settings["encoders"][next(iter(config.used_encoders))] = backbone
    return validate_config(settings, "")


def _with_fine_encoder(changes: dict[str, Any], preset: dict[str, Any]) -> dict[str, Any]:
    """A file that replaces `cnn` replaces `fine` too unless it names that, so that it never needs a download."""
    encoders = changes.get("encoders")
    if "fine" in preset["encoders"] and isinstance(encoders, dict) and encoders.get("cnn"):
        return changes | {"encoders": {"fine": encoders["cnn"]} | encoders}
    return changes


def _anchor_paths(config: Config, folder: Path) -> dict[str, Any]:
    """Read a file's relative paths from its own folder."""
    settings = config.model_dump()
    if config.ignore:
        settings["ignore"] = str(folder / config.ignore)
    for name, source in config.encoders.items():
        if (folder / source).is_dir():
            settings["encoders"][name] = str(folder / source)
    settings["branches"] = {name: branch.anchored(folder).model_dump() for name, branch in config.branches.items()}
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


def validate_config(settings: dict[str, Any], origin: str) -> Config:
    """`origin` goes before a message, to say where the settings came from."""
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    keys = [str(key) for key in problem["loc"]]
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        sections: dict[str, type[Schema]] = {"fusion": Fusion, "region_filter": RegionFilter}
        table = KINDS[settings["branches"][keys[1]]["kind"]] if keys[0] == "branches" else sections.get(keys[0], Config)
        nearest = difflib.get_close_matches(keys[-1].lower(), table.model_fields, 1, 0)
        message = f"unknown key; the nearest is {nearest[0]!r}"
    elif keys[:1] == ["branches"] and "`kind`" in message and isinstance(branch := problem["input"], dict):
        check_case(branch, ["kind"], f"{origin}{'.'.join(keys)}.")
        message += f", not {branch['kind']!r}" if branch.get("kind") else ""
    elif isinstance(problem["input"], (str, int, float)):
        message += f", not {problem['input']!r}"
    raise UsageError(f"{origin}{'.'.join(keys)}{': ' if keys else ''}{message}")
