"""Reading settings: a preset, overlaid by the user's YAML file, overlaid by command-line options."""

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from ncedge.branches.counting.settings import counting_options
from ncedge.branches.registry import KINDS
from ncedge.calibration.limits import Fusion
from ncedge.errors import NcedgeError, UsageError, check_choice
from ncedge.formats.products import RegionFilter
from ncedge.formats.storage import Schema
from ncedge.training.config import Config

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.yaml"))}
_MAX_BYTES = 100_000
_MAX_VALUES = 10_000  # after aliases are expanded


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
    settings = _read_yaml(PRESETS[preset])
    if file:
        settings = _overlay(settings, _read_yaml(file))
        settings = _anchor_paths(validate_config(settings, f"{file}: "), file.parent)
    if backbone:
        settings["encoders"][next(iter(settings["encoders"]))] = backbone
    settings = _overlay(settings, counting_options(settings, counts, counter))
    settings = _overlay(settings, {key: value for key, value in options.items() if value is not None})
    return validate_config(settings, "")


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
    elif isinstance(problem["input"], (str, int, float)):
        message += f", not {problem['input']!r}"
    raise UsageError(f"{origin}{'.'.join(keys)}{': ' if keys else ''}{message}")


def _read_yaml(path: Path) -> dict[str, Any]:
    """Scalars stay text for pydantic to type, so `1e-3` is a number and `010` is ten."""
    if not path.is_file():
        raise NcedgeError(f"{path}: no such file")
    if path.stat().st_size > _MAX_BYTES:
        raise UsageError(f"{path} is larger than {_MAX_BYTES // 1000} kB")
    budget = iter(range(_MAX_VALUES))

    def value(node: yaml.Node) -> Any:
        if next(budget, None) is None:
            raise UsageError(f"{path} expands to more than {_MAX_VALUES} values")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [value(item) for item in node.value]
        mapping = {}
        for key, item in node.value:
            if (name := str(value(key))) in mapping:
                raise UsageError(f"{path}, line {key.start_mark.line + 1}: {name} is given twice")
            mapping[name] = value(item)
        return mapping

    try:
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
        settings = root and value(root)
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    except yaml.reader.ReaderError as error:
        raise UsageError(f"{path}: byte {error.position} is not UTF-8 text; save it as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; write backslashes in single quotes" if "escape" in str(error.problem) else ""
        raise UsageError(f"{path}, line {line}: {error.problem}{hint}") from None
    if not isinstance(settings or {}, dict):
        raise UsageError(f"{path}: expected lines of `key: value`, with a space after the colon")
    return settings or {}
