"""What a station file says about one camera."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator

from ncedge.formats.products import Length
from ncedge.formats.storage import Schema

GENICAM = "genicam:"
PIXEL_FORMAT = re.compile(r"(Mono|Bayer(?P<tile>RG|GR|GB|BG))(8|10|12|16)|(?P<order>RGBa?|BGRa?)8(Packed)?")
USB = re.compile(r"\d+|/dev/(video|v4l/).+")
STREAM = re.compile(r"(rtsps?|https?)://.+|.+ ! .+", re.DOTALL)  # from a network, or through GStreamer
_OF_ANY = {"source", "delay", "certificate"}
_OF_USB = {"size", "rate", "exposure", "gain", "pixel_format"}


def _split(size: object) -> object:
    if isinstance(size, str) and len(size := re.split(r"\s*[xX×,]\s*", size)) != 2:
        raise ValueError("expected a size like 1920x1080")
    return size


class CameraSettings(Schema):
    source: str | None = Field(None, min_length=1)  # with none, this view's images are uploaded
    delay: float = Field(0, ge=0)  # seconds after the trigger before which no frame counts
    certificate: Path | None = None  # that a stream over TLS must have, or be signed by
    size: Annotated[tuple[Length, Length], BeforeValidator(_split)] | None = None
    rate: float | None = Field(None, gt=0)  # frames a second
    exposure: float | None = Field(None, gt=0)  # microseconds
    gain: float | None = None
    pixel_format: str | None = None
    driver: Literal["pylon", "gentl", "aravis"] | None = None  # otherwise the first that sees the camera
    trigger: str = "software"  # or an input of the camera, such as Line1
    features: dict[str, str] = Field(default_factory=dict)  # other GenICam features, set in this order

    @property
    def software_triggered(self) -> bool:
        return self.trigger.lower() == "software"

    @model_validator(mode="after")
    def _suits_its_source(self) -> "CameraSettings":
        source, pixel_format = self.source or "", self.pixel_format
        if self.certificate and not source.startswith(("rtsps://", "https://")):
            raise ValueError("certificate can be set only for rtsps:// and https:// streams")
        if source.startswith(GENICAM):
            if pixel_format and not PIXEL_FORMAT.fullmatch(pixel_format):
                raise ValueError(
                    f"pixel_format takes the likes of Mono8, Mono12, BayerRG8 or RGB8, not {pixel_format!r}"
                )
            return self
        usb = bool(USB.fullmatch(source))
        if useless := sorted(self.model_fields_set - _OF_ANY - (_OF_USB if usb else set())):
            kinds = "USB and industrial cameras" if useless[0] in _OF_USB else "industrial cameras"
            raise ValueError(f"{useless[0]} can be set only for {kinds}")
        if pixel_format and len(pixel_format) != 4:
            raise ValueError(
                f"a USB camera's pixel_format has four characters, like MJPG or YUYV, not {pixel_format!r}"
            )
        return self
