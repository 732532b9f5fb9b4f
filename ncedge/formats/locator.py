"""What it takes to find a family's pieces in a frame, and how they lay in the good images."""

from typing import Literal

from pydantic import Field

from ncedge.formats.storage import Schema

Range = tuple[float, float]


class Seen(Schema):
    """What the good images showed, with no allowance added."""

    x: Range  # of a piece's centre, in shares of the frame or of its region of interest
    y: Range
    angle: Range  # degrees from the example
    scale: Range
    confidence: float  # a low one
    outside: float  # a high share of a piece that lay beyond the frame
    clutter: float  # a high distance of the ground from its colours, in grey levels
    count: int | None  # of the pieces in a frame; None if it varied


class Locator(Schema):
    template: str  # a base64 PNG of the mean piece, upright at its centre, with its outline as the alpha channel
    tilt: float  # the example's angle from upright, in degrees
    step: float = Field(gt=0)  # source pixels for each of the template's
    diagonal: float | None = Field(gt=0)  # of the frames that `step` holds for; None if it holds for all
    ground: tuple[tuple[int, int, int], ...]  # the BGR colours around the pieces, the commonest first
    several: bool  # a frame may hold more than one
    aligned: bool  # the graph sees each piece cut out and upright, in place of the frame
    free: bool  # a piece may lie anywhere, at any angle
    open_axes: tuple[Literal[0, 1], ...] = ()  # x and y, if pieces come and go at the ends of that axis, as on a belt
    probe: tuple[float, ...] = ()  # what training's finder saw in a frame that is drawn from the template
    seen: Seen | None = None  # None until training has learned some images
