"""The public way to inspect images."""

import os
from collections.abc import Sequence
from pathlib import Path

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
        """`fp32`, `fp16`, `bf16` or `int8`."""
        return self._pipeline.backend.precision

    @property
    def device(self) -> str:
        return self._pipeline.backend.device

    def inspect(self, image: ImageInput) -> Result:
        """Inspect a file, a file's bytes, or an array as OpenCV gives it (BGR or grey).

        It does not raise: whatever goes wrong gives the verdict `error`, with the cause as reason.
        """
        return self._pipeline.inspect(image).result

    def inspect_batch(self, images: Sequence[ImageInput]) -> list[Result]:
        """Inspect several images, in as few runs as the bundle's batch size allows."""
        return [inspection.result for inspection in self._pipeline.inspect_all(list(images))]

    def close(self) -> None:
        """Free the device. Later inspections give `error`."""
        self._pipeline.close()

    def __enter__(self) -> "Inspector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
