"""Training settings: a preset, overlaid by the user's YAML file, overlaid by command-line options."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, Field, ValidationError, model_validator

from ncedge.errors import NcedgeError, UsageError
from ncedge.storage import Record

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.yaml"))}
_MAX_BYTES = 100_000
_MAX_VALUES = 10_000  # after aliases are expanded


def _slashes(path: str) -> str:
    if not path.isprintable():
        raise ValueError("write a path with backslashes in single quotes or none, not in double quotes")
    return path.replace("\\", "/")


Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9-]{0,30}$")]
Location = Annotated[str, Field(min_length=1), AfterValidator(_slashes)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Depths = Annotated[tuple[Fraction, ...], Field(min_length=1, max_length=8)]
Side = Annotated[int, Field(ge=32, le=4096)]
Offset = Annotated[int, Field(ge=0)]
Length = Annotated[int, Field(ge=1)]
Box = tuple[Offset, Offset, Length, Length]


class _Branch(Record):
    weight: Fraction = 1.0


class MemoryConfig(_Branch):
    """Distance from each patch to a coreset of good patches."""

    kind: Literal["memory"]
    encoder: Name
    depths: Depths
    rows: int = Field(4096, ge=16, le=65536)
    top: Fraction = 0.01


BranchConfig = Annotated[MemoryConfig, Field(discriminator="kind")]


class FusionConfig(Record):
    p: float = Field(6, ge=1, le=32)
    quantile: float = Field(0.99, gt=0.5, le=1)
    median: Annotated[float, Field(gt=0, lt=1)] | None = None


class Config(Record):
    encoders: dict[Name, Location] = Field(min_length=1)
    branches: dict[Name, BranchConfig] = Field(min_length=1)
    fusion: FusionConfig = FusionConfig()
    patches: int = Field(576, ge=16, le=4096)
    size: tuple[Side, Side] | None = None
    roi: Box | None = None
    ignore: Location | None = None
    smallest_defect: Annotated[float, Field(ge=1)] | None = None
    bit_depth: Annotated[int, Field(ge=8, le=16)] | None = None
    false_reject: float = Field(0.01, gt=0, le=0.5)
    max_products: int = Field(16, ge=1, le=256)
    product_distance: Fraction | None = None
    calibration_images: int = Field(300, ge=8, le=2000)
    seed: int = Field(0, ge=0, lt=2**32)

    @model_validator(mode="after")
    def _branches_have_encoders(self) -> "Config":
        for name, branch in self.branches.items():
            if branch.encoder and branch.encoder not in self.encoders:
                raise ValueError(
                    f"branches.{name}.encoder: {branch.encoder!r} is not one of {', '.join(self.encoders)}"
                )
        return self

    @property
    def used_encoders(self) -> dict[str, str]:
        """The encoders that some branch reads. The first is the main one, and sets the patch grid."""
        read = {branch.encoder for branch in self.branches.values()}
        return {name: source for name, source in self.encoders.items() if name in read}


def load_config(
    preset: str = "default", file: Path | None = None, backbone: str | None = None, **options: Any
) -> Config:
    """Validated settings. `options` are top-level keys, and None means not given."""
    if preset not in PRESETS:
        raise UsageError(f"there is no preset {preset!r}; choose from {', '.join(PRESETS)}")
    settings = _read_yaml(PRESETS[preset])
    if file:
        settings = _overlay(settings, _read_yaml(file))
        settings = _anchor_paths(_validate(settings, f"{file}: "), file.parent)
    if backbone:
        settings["encoders"][next(iter(settings["encoders"]))] = backbone
    return _validate(_overlay(settings, {k: v for k, v in options.items() if v is not None}), "")


def _anchor_paths(config: Config, folder: Path) -> dict[str, Any]:
    """Read a file's relative paths from its own folder."""
    settings = config.model_dump()
    if config.ignore:
        settings["ignore"] = str(folder / config.ignore)
    for name, source in config.encoders.items():
        if (folder / source).is_dir():
            settings["encoders"][name] = str(folder / source)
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


def _validate(settings: dict[str, Any], origin: str) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    keys = [str(key) for key in problem["loc"]]
    if keys[:1] == ["branches"]:
        del keys[2:3]  # pydantic inserts the branch's kind
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        schema = Config.model_json_schema()
        tables = [table["properties"] for table in schema["$defs"].values()]
        if len(keys) == 1:
            tables = [schema["properties"]]
        elif keys[0] == "branches":
            tables = [table for table in tables if table.get("kind", {}).get("const") == problem["loc"][2]]
        nearest = difflib.get_close_matches(keys[-1].lower(), sum(map(list, tables), []), 1, 0)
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
