"""The keys of the counting branch."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field, field_validator, model_validator

from ncedge.formats.products import Box
from ncedge.formats.storage import Schema
from ncedge.settings.branches import BranchSettings, Fraction, Location

COUNT, COUNTER = "count", "counter"  # the branch, and its text-prompted network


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
    describes_products: ClassVar[bool] = False  # so that counting does not change what `product_distance` means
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

    def anchored(self, folder: Path) -> "CountSettings":
        """With relative paths read from the folder of the file that they were written in."""
        concepts = tuple(c.model_copy(update={"image": c.image and str(folder / c.image)}) for c in self.concepts)
        counter = str(folder / self.counter) if (folder / self.counter).is_dir() else self.counter
        return self.model_copy(update={"concepts": concepts, "counter": counter})
