"""Training settings: a preset, overlaid by the user's YAML file, overlaid by command-line options."""

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, Field, ValidationError, field_validator, model_validator

from ncedge.errors import NcedgeError, UsageError
from ncedge.storage import Record

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.yaml"))}
PIXELS = "pixels"  # an encoder that is always there
COUNT, COUNTER = "count", "counter"  # the counting branch, and its text-prompted network
_RESERVED = ("calibration", "product")  # prefixes in the graph's inputs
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


class SetConfig(_Branch):
    """Distance from a frame's whitened set descriptor to the nearest good one."""

    kind: Literal["set"]
    encoder: Name
    depths: Depths = (1.0,)
    pooling: Literal["histogram", "max"] = "histogram"
    projections: int = Field(1000, ge=1, le=4000)
    levels: int = Field(5, ge=1, le=16)
    shrinkage: Fraction = 0.1
    rows: int = Field(256, ge=8, le=2048)


class CollapseConfig(_Branch):
    """NC-TFAD. The defaults are the paper's, where it states them."""

    kind: Literal["collapse"]
    encoder: Name
    depths: Depths = (1.0,)
    batch: int = Field(64, ge=1, le=4096)
    learning_rate: Fraction = 2e-5
    weight_decay: float = Field(5e-6, ge=0)
    initial_scale: Fraction = 1e-3
    inter: float = Field(0.9, ge=0)
    intra: float = Field(0.5, ge=0)
    contrastive: float = Field(1.0, ge=0)
    temperature: float = Field(0.1, ge=0.01)
    focus: float = Field(2.0, ge=0)
    prototypes: int = Field(64, ge=1, le=4096)
    sampled_patches: int = Field(5000, ge=1, le=100_000)
    map_temperature: Fraction = 0.02
    attention_floor: Fraction = 0.2
    attention_power: float = Field(0.5, ge=0)
    support: Fraction = 0.35


class Concept(Record):
    """A thing to count, written NAME for a text prompt or NAME=IMAGE:X,Y,W,H for a marked example."""

    name: str = Field(min_length=1, max_length=100)
    image: Location | None = None
    box: Box | None = None
    extent: tuple[Fraction, Fraction] | None = None  # the box's share of the input; training fills it in

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        name, marked, example = given.partition("=")
        image, _, box = example.rpartition(":")
        if marked and not (image and box.count(",") == 3):
            raise ValueError("expected NAME or NAME=IMAGE:X,Y,W,H")
        return {"name": name.strip()} | ({"image": image.strip(), "box": box.split(",")} if marked else {})

    @model_validator(mode="after")
    def _image_has_box(self) -> "Concept":
        if (self.image is None) != (self.box is None):
            raise ValueError("an example needs both an image and a box")
        return self


class CountConfig(_Branch):
    """Deviation of instance counts from the usual ones."""

    kind: Literal["count"]
    encoder: Name
    depths: Depths = (1.0,)
    concepts: tuple[Concept, ...] = Field(min_length=1, max_length=16)
    counter: Location = "facebook/sam3"
    max_instances: int = Field(64, ge=2, le=1024)
    reliability_scale: Fraction = 0.25  # the paper's v₀
    deviation_floor: Fraction = 0.3  # the paper's τ

    @field_validator("concepts")
    @classmethod
    def _marked_first(cls, concepts: tuple[Concept, ...]) -> tuple[Concept, ...]:
        if len({concept.name for concept in concepts}) < len(concepts):
            raise ValueError("each concept needs a name of its own")
        return tuple(sorted(concepts, key=lambda concept: concept.image is None))


BRANCH_KINDS = (MemoryConfig, SetConfig, CollapseConfig, CountConfig)
BranchConfig = Annotated[MemoryConfig | SetConfig | CollapseConfig | CountConfig, Field(discriminator="kind")]


class RegionFilterConfig(Record):
    high: float = Field(0.7, gt=0, lt=1)
    low: float = Field(0.2, gt=0, lt=1)
    keep: int = Field(4, ge=1, le=100)
    attenuation: float = Field(0.2, ge=0, le=1)
    steps: int = Field(56, ge=1, le=512)

    @model_validator(mode="after")
    def _low_is_below_high(self) -> "RegionFilterConfig":
        if self.low >= self.high:
            raise ValueError("low must be below high")
        return self


class FusionConfig(Record):
    p: float = Field(6, ge=1, le=32)
    quantile: float = Field(0.99, gt=0.5, le=1)
    median: Annotated[float, Field(gt=0, lt=1)] | None = None


class Config(Record):
    encoders: dict[Name, Location] = Field(min_length=1)
    branches: dict[Name, BranchConfig] = Field(min_length=1)
    fusion: FusionConfig = FusionConfig()
    region_filter: RegionFilterConfig | None = None
    patches: int = Field(576, ge=16, le=4096)
    size: tuple[Side, Side] | None = None
    background: Annotated[float, Field(ge=0.1, le=1)] = 1.0
    choose_branches: bool = False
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
            if name in _RESERVED:
                raise ValueError(f"branches.{name}: that name is reserved")
            if branch.encoder == PIXELS and (branch.kind, branch.depths) != ("set", (1.0,)):
                raise ValueError(f"branches.{name}: only a set branch with no depths can read {PIXELS}")
            if branch.encoder not in (*self.encoders, PIXELS):
                raise ValueError(
                    f"branches.{name}.encoder: {branch.encoder!r} is not one of {', '.join(self.encoders)}"
                )
        if not self.used_encoders or {PIXELS, COUNTER} & self.encoders.keys():
            raise ValueError(f"some branch must read an encoder, and none may be named {PIXELS} or {COUNTER}")
        if any((name == COUNT) != (branch.kind == "count") for name, branch in self.branches.items()):
            raise ValueError(f"the counting branch, and no other, is named {COUNT}")
        return self

    @property
    def counting(self) -> CountConfig | None:
        branch = self.branches.get(COUNT)
        return branch if isinstance(branch, CountConfig) else None

    @property
    def pretrained(self) -> dict[str, str]:
        """Every pretrained network that is needed, the main encoder first."""
        counting = self.counting
        prompted = counting and any(concept.image is None for concept in counting.concepts)
        return self.used_encoders | ({COUNTER: counting.counter} if counting and prompted else {})

    @property
    def used_encoders(self) -> dict[str, str]:
        """The encoders that some branch reads. The first is the main one, and sets the patch grid."""
        read = {branch.encoder for branch in self.branches.values()}
        return {name: source for name, source in self.encoders.items() if name in read}


def load_config(
    preset: str = "default",
    file: Path | None = None,
    backbone: str | None = None,
    counts: Sequence[str] = (),
    counter: str | None = None,
    **options: Any,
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
    if counts:
        main = next(iter(settings["encoders"]))
        options["branches"] = {COUNT: {"kind": "count", "encoder": main, "concepts": list(counts)}}
    settings = _overlay(settings, {key: value for key, value in options.items() if value is not None})
    if counter:
        if COUNT not in settings["branches"]:
            raise UsageError("--counter needs something to count; add --count NAME")
        settings["branches"][COUNT]["counter"] = counter
    return _validate(settings, "")


def _anchor_paths(config: Config, folder: Path) -> dict[str, Any]:
    """Read a file's relative paths from its own folder."""
    settings = config.model_dump()
    if config.ignore:
        settings["ignore"] = str(folder / config.ignore)
    for name, source in config.encoders.items():
        if (folder / source).is_dir():
            settings["encoders"][name] = str(folder / source)
    if config.counting:
        counting = settings["branches"][COUNT]
        if (folder / counting["counter"]).is_dir():
            counting["counter"] = str(folder / counting["counter"])
        for concept in counting["concepts"]:
            concept["image"] = concept["image"] and str(folder / concept["image"])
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
        nearest = difflib.get_close_matches(keys[-1].lower(), [key for table in tables for key in table], 1, 0)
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
