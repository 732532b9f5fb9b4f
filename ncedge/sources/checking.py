"""Trying a camera as a station would use it."""

import os
from contextlib import closing
from pathlib import Path

from ncedge.errors import NcedgeError, plain_errors, require
from ncedge.sources.genicam.device import Device
from ncedge.sources.opening import is_device, open_source
from ncedge.sources.settings import GENICAM, CameraSettings


def check_camera(settings: CameraSettings, stall_s: float = 3.0, triggered: bool = False) -> str:
    """One line on what a camera gives. Raises an `NcedgeError` that says what to mend.

    With `triggered`, its frames must be able to answer a trigger.
    """
    if not (name := settings.source):
        return "its images are uploaded"
    if os.path.isdir(name):  # noqa: PTH112
        with plain_errors():
            next(Path(name).iterdir(), None)
        return "a folder that can be read"
    if name.startswith(GENICAM):
        return _check_industrial(settings, stall_s)
    source = open_source(settings, stall_s, triggered=triggered, watch="new")
    with closing(source), closing(iter(source)) as frames:  # type: ignore[type-var]
        frame = next(frame for frame in frames if not frame.is_sign_of_life)
    if frame.fault:
        remedy = "; check its power, cable, address and settings, and that no other program uses it"
        raise NcedgeError(frame.fault + remedy * is_device(name))
    height, width = frame.pixels().shape[:2]
    return f"frames of {width}×{height}" + ", which cannot answer a trigger without a `delay`" * bool(source.undated)


def _check_industrial(settings: CameraSettings, stall_s: float) -> str:
    require("genicam")
    with closing(Device(settings)) as device:
        if not settings.software_triggered:
            return f"{device}; no frame was taken, since that needs a pulse on {settings.trigger}"
        remedy = "check its cable, the firewall, and the system's settings in docs/deployment.md"
        try:
            if device.take(stall_s) is None:
                raise NcedgeError(f"no frame came within {stall_s:g} s of its trigger")
        except NcedgeError as error:
            raise NcedgeError(f"{error}; {remedy}") from None
        return str(device)
