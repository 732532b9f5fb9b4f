"""The settings of the kind `count`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field, field_validator, model_validator

from ncedge.branches.settings import BranchSettings
from ncedge.errors import UsageError
from ncedge.formats.products import Box, Geometry
from ncedge.formats.storage import Schema
from ncedge.models.settings import Fraction, Location

if TYPE_CHECKING:
    from ncedge.branches.learner import Learner, Tools
    from ncedge.models.branch import Branch, Placement

_NAME, _COUNTER = "count", "counter"  # the branch, and its text-prompted network


class Concept(Schema):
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


class CountSettings(BranchSettings):
    """Deviation of instance counts from the usual ones."""

    describes_products: ClassVar[bool] = False  # so that counting does not change what `product_distance` means
    spans_products: ClassVar[bool] = True
    optional: ClassVar[bool] = False
    bears_rounding: ClassVar[bool] = False  # INT8's noise can tip a count, and backends would then disagree
    kind: Literal["count"]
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

    def networks(self) -> dict[str, str]:
        return {_COUNTER: self.counter} if any(concept.image is None for concept in self.concepts) else {}

    def check(self, name: str) -> None:
        super().check(name)
        if name != _NAME:
            raise ValueError(f"there can be one counting branch, and it is named {_NAME}")

    def anchored(self, folder: Path) -> "CountSettings":
        concepts = tuple(c.model_copy(update={"image": c.image and str(folder / c.image)}) for c in self.concepts)
        counter = str(folder / self.counter) if (folder / self.counter).is_dir() else self.counter
        return self.model_copy(update={"concepts": concepts, "counter": counter})

    def fitted(self, geometry: Geometry) -> "CountSettings":
        from ncedge.datasets.examples import read_example

        concepts = tuple(
            c.model_copy(update={"extent": read_example(c.name, c.image, c.box, geometry)[1][2:]})
            if c.image and c.box
            else c
            for c in self.concepts
        )
        return self.model_copy(update={"concepts": concepts})

    def module(self, placement: "Placement") -> "Branch":
        from ncedge.branches.counting.module import Counting

        return Counting(self, placement.geometry, placement.watched, placement.weights.get(_COUNTER))

    def learner(self, branch: Any, tools: "Tools") -> "Learner":
        from ncedge.branches.counting.learner import CountLearner

        return CountLearner(branch, tools)


def counting_options(settings: dict[str, Any], concepts: Sequence[str], counter: str | None) -> dict[str, Any]:
    """The changes to `settings` that `--count` and `--counter` stand for."""
    branch = (
        {"kind": "count", "encoder": next(iter(settings["encoders"])), "concepts": list(concepts)} if concepts else {}
    )
    if counter and not (concepts or _NAME in settings["branches"]):
        raise UsageError("--counter needs something to count; add --count NAME")
    if counter:
        branch["counter"] = counter
    return {"branches": {_NAME: branch}} if branch else {}
