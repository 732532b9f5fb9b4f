"""The public way to inspect images."""

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ncedge.runtime.pipeline import ImageInput, Pipeline
from ncedge.runtime.result import Result


class Inspector:
    """Inspects images with a bundle. Safe to call from several threads.

    Args:
        bundle: The folder that `ncedge export` wrote.
        backend: `tensorrt`, `cuda`, `openvino` or `cpu`; `auto` takes the first of them that works.
        precision: `fp32`, or `auto` for reduced precision where the bundle allows it and it passes.
        review: Scores between this and 1 get the verdict `review`. The bundle's own by default.
        min_region: Structural defects below this area, in source pixels, pass. The bundle's own by default.

    Raises:
        NcedgeError: The bundle is damaged, or no backend reproduces its probes.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str],
        backend: str = "auto",
        *,
        precision: str = "auto",
        review: float | None = None,
        min_region: int | None = None,
    ) -> None:
        self._pipeline = Pipeline(Path(bundle), backend, precision, review, min_region)

    @property
    def backend(self) -> str:
        """The backend that runs: `tensorrt`, `cuda`, `openvino` or `cpu`."""
        return self._pipeline.backend.name

    @property
    def precision(self) -> str:
        """`fp32`, `fp16`, `bf16`, `int8` or `int8+bf16`."""
        return self._pipeline.backend.precision

    @property
    def device(self) -> str:
        return self._pipeline.backend.device

    def inspect(self, image: ImageInput) -> Result:
        """Inspect a file, a file's bytes, or an array as OpenCV gives it (BGR or grey).

        It does not raise: whatever goes wrong gives the verdict `error`, with the cause as reason.
        """
        return self._pipeline.inspect(image).result

    def inspect_batch(self, images: Iterable[ImageInput] | ImageInput) -> list[Result]:
        """Inspect several images, in as few runs as the bundle's batch size allows. One image gives one result."""
        given: Any = images
        return self._pipeline.inspect_all(given if _is_several(given) else [given])

    def close(self) -> None:
        """Free the device. Later inspections give `error`."""
        self._pipeline.close()

    def __enter__(self) -> "Inspector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _is_several(given: object) -> bool:
    """Text, bytes, open files and frames can be iterated too, but not over images."""
    if isinstance(given, np.ndarray):
        is_stack = given.ndim == 4 or (given.ndim == 3 and given.shape[2] > 4 and given.shape[0] != 3)  # not CHW
        return is_stack or (given.ndim == 1 and given.dtype.kind in "OU")
    one = (str, bytes, bytearray, memoryview, io.IOBase, Mapping)
    return isinstance(given, Iterable) and not isinstance(given, one) and getattr(given, "ndim", 1) == 1
