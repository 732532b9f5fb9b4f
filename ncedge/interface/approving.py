"""Approving a bundle for the line."""

from pathlib import Path

from ncedge.calibration import approval
from ncedge.datasets.folders import find_images
from ncedge.datasets.layouts import find_defects
from ncedge.errors import plain_errors
from ncedge.export.copies import keeping_copies
from ncedge.interface.paths import FilePath, FilePaths, as_paths


def approve(
    bundle: FilePath, by: str, *, good: FilePaths | None = None, bad: FilePaths | None = None, backend: str = "auto"
) -> approval.Approval:
    """Store in a bundle who approves it, and its master parts. It needs no PyTorch.

    Args:
        good: Images of the good master parts. With None, the bundle keeps those that it has.
        bad: Likewise, of the bad ones.

    Raises:
        NcedgeError: The bundle misjudges a master part. Nothing was changed.
    """
    with plain_errors(), keeping_copies(Path(bundle)):
        good_images = None if good is None else find_images(as_paths(good))
        bad_images = None if bad is None else find_defects(as_paths(bad), good_images or [])
        return approval.approve(Path(bundle), by, good_images, bad_images, backend)
