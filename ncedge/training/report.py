"""What training or an update did. It loads without PyTorch."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Teaching:
    """What a product's defects taught. Each was judged by a model that had not learned it."""

    defects: int
    escapes_before: int  # from good images alone
    escapes_after: int
    used: bool
    added_false_rejects: float = 0.0  # the share of good parts that only the defects would have rejected


@dataclass
class Report:
    """What `train` or `Model.update` did with the images."""

    learned: dict[str, int] = field(default_factory=dict)  # how many images, by product
    new_products: dict[str, list[Path]] = field(default_factory=dict)  # each with the images that it was made from
    limit_change: dict[str, float] = field(default_factory=dict)  # as a share, for products learned before
    lessons: dict[str, Teaching] = field(default_factory=dict)  # by product, for those with defects
    harmless: dict[str, int] = field(default_factory=dict)  # how many images had harmless places, by product
    unreadable: list[Path] = field(default_factory=list)  # left out
    copies: list[Path] = field(default_factory=list)  # left out, as an image just like each was learned
    strays: list[Path] = field(default_factory=list)  # left out, as they are like no product
    suspects: list[Path] = field(default_factory=list)  # learned at the user's word, though they look defective
    set_aside: list[Path] = field(default_factory=list)  # left out, as they look defective
    contact_sheet: Path | None = None  # a picture of those, in the model's folder
