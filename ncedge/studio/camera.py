"""A live camera in the page, with what helps to set its focus and exposure."""

import base64
import math
import threading
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ncedge.errors import NcedgeError, describe
from ncedge.imaging.vitals import vitals
from ncedge.sources.base import Frame
from ncedge.sources.opening import is_device, open_source
from ncedge.sources.settings import CameraSettings
from ncedge.studio.pictures import in_8_bits, small_jpeg

_STALL_S = 5.0
_UNWATCHED_S = 20.0  # then it is closed, since a station cannot have a camera that is open here
_WHITE = 250  # from this level on, a pixel shows no defect
_PREVIEW = 960  # pixels


class LiveCamera:
    def __init__(self, settings: CameraSettings) -> None:
        if not is_device(name := str(settings.source)) and not Path(name).is_dir():  # some cameras write files
            raise NcedgeError(f"“{name}” is no camera. Give a USB camera's number, such as 0, or an address.")
        self._source = open_source(settings, _STALL_S, watch="new", trusting=True)
        self._frame, self._changed, self._watched = Frame(""), threading.Condition(), time.monotonic()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        last = "the camera was closed. Open it again."
        try:
            for frame in self._source:
                self._show(frame)
                if time.monotonic() > self._watched + _UNWATCHED_S:
                    break
        except Exception as error:
            last = describe(error)
        finally:
            self._source.close()
            self._show(Frame("", fault=last))

    def _show(self, frame: Frame) -> None:
        with self._changed:
            self._frame = frame
            self._changed.notify_all()

    def next_frame(self) -> Frame:
        """One that was taken after this call, so it shows the part that lies there now."""
        asked = self._watched = time.monotonic()
        with self._changed:
            self._changed.wait_for(
                lambda: self._frame.fault or (self._frame.image is not None and self._frame.taken >= asked), _STALL_S
            )
            frame = self._frame
        if frame.fault or frame.image is None or frame.taken < asked:
            raise NcedgeError(frame.fault or "the camera sends no picture")
        return frame

    def preview(self) -> dict[str, Any]:
        pixels = in_8_bits(self.next_frame().pixels())
        picture = base64.b64encode(small_jpeg(pixels, _PREVIEW)).decode()
        return {"picture": f"data:image/jpeg;base64,{picture}", "size": pixels.shape[1::-1], **readings(pixels)}

    def close(self) -> None:
        self._source.close()
        self._reader.join()


def readings(pixels: np.ndarray) -> dict[str, float]:
    """Of 8-bit pixels. `sharpness` has no unit, `level` is the highlights' from 0 to 1, and `clipped` is a share."""
    rgb = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if pixels.ndim == 3 else cv2.COLOR_GRAY2RGB)
    brightest = rgb[::4, ::4].max(axis=2)
    return {
        "sharpness": math.exp(vitals(rgb).focus),
        "level": float(np.quantile(brightest, 0.99)) / 255,
        "clipped": float((brightest >= _WHITE).mean()),
    }
