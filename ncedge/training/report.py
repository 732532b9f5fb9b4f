"""What training or an update did. It loads without PyTorch."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Report:
    """What `train` or `Model.update` did with the images."""

    learned: dict[str, int] = field(default_factory=dict)  # how many images, by product
    new_products: dict[str, list[Path]] = field(default_factory=dict)  # each with the images that it was made from
    limit_change: dict[str, float] = field(default_factory=dict)  # as a share, for products learned before
    unreadable: list[Path] = field(default_factory=list)  # left out
    strays: list[Path] = field(default_factory=list)  # left out, as they are like no product
    suspects: list[Path] = field(default_factory=list)  # learned, though they look defective
