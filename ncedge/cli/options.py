"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

BundlePath = Annotated[Path, Argument(metavar="BUNDLE", help="A folder that `ncedge export` wrote.")]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A folder that `ncedge train` wrote.")]
GoodImages = Annotated[
    list[Path], Argument(metavar="IMAGES...", help="Files or folders of good images, or a data set's root.")
]
OptionalGoodImages = Annotated[
    list[Path] | None, Argument(metavar="[IMAGES]...", help="Files or folders of good images, or a data set's root.")
]
Defects = Annotated[
    list[Path] | None, Option(metavar="PATH", help="A file or folder of bad parts, with or without marks. Repeatable.")
]
BackendName = Annotated[
    Literal["auto", "tensorrt", "cuda", "openvino", "cpu"],
    Option(help="`auto` takes the first that works; any other never falls back."),
]
Precision = Annotated[
    Literal["auto", "fp32"], Option(help="`auto` uses INT8, FP16 or BF16 where the bundle allows it and it passes.")
]
Device = Annotated[Literal["auto", "cuda", "cpu"], Option(help="Where PyTorch runs.")]
Stall = Annotated[float, Option(min=0.1, metavar="S", help="A camera with no frame for this long is a fault.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Force = Annotated[bool, Option("--force", help="Replace an earlier output of this command.")]
Review = Annotated[float | None, Option(min=0, max=1, help="Scores from here to 1 get the verdict `review`.")]
MinRegion = Annotated[int | None, Option(min=0, help="Structural defects with a smaller area pass, in source pixels.")]
KeepSuspects = Annotated[
    bool, Option("--keep-suspects", help="Learn images even if they look defective: they are good parts.")
]
