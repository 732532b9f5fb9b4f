"""Which kind of source a name means."""

import logging
import os
import re
from pathlib import Path
from typing import Literal

from ncedge.datasets.folders import is_video_name
from ncedge.errors import require
from ncedge.sources.base import Source
from ncedge.sources.files import Files
from ncedge.sources.genicam import finding
from ncedge.sources.genicam.link import Listing
from ncedge.sources.industrial import IndustrialCamera
from ncedge.sources.settings import GENICAM, STREAM, USB, CameraSettings
from ncedge.sources.watched import WatchedFolder

log = logging.getLogger(__name__)

_DEVICE = re.compile(rf"{USB.pattern}|{STREAM.pattern}|{GENICAM}.+", re.DOTALL)


def is_device(name: str) -> bool:
    return bool(_DEVICE.fullmatch(name))


def list_cameras() -> list[Listing]:
    """The industrial cameras that are connected. The search is a broadcast on every network."""
    require("genicam")
    found, absent = finding.list_cameras()
    for why in () if found else absent:
        log.info("Not searched with %s", why)
    return found


def open_source(
    settings: CameraSettings,
    stall_s: float = 3.0,
    *,
    triggered: bool = False,
    watch: Literal["all", "new"] | None = None,
    skip: Path | None = None,
    trusting: bool = False,
) -> Source:
    """A source by what its name looks like. A file or folder of that name comes first.

    Args:
        triggered: Frames are wanted only after `request`.
        watch: Keep watching a folder, for all its images or for those that come from now on.
        skip: A folder within a watched one that is not watched.
        trusting: Take a stream with no `delay` to have none. Never for frames that get a verdict.
    """
    name = str(settings.source)
    path = Path(name)
    if is_device(name) and not (os.path.isfile(name) or os.path.isdir(name)):  # noqa: PTH112, PTH113
        if name.startswith(GENICAM):
            require("genicam")
            return IndustrialCamera(settings, stall_s, triggered)
        from ncedge.sources.camera import Camera

        return Camera(settings, stall_s, triggered, trusting)
    if watch and not (is_video_name(path) and path.is_file()):
        return WatchedFolder(path, stall_s, watch == "all", skip, settings.delay)
    return Files(path)
