"""Whether an image's annotations call it good, and if not, which defect it has."""

from collections.abc import Sequence

from ncedge.datasets.annotations import Outlines
from ncedge.errors import NcedgeError

HARMLESS = "harmless"  # the label of a place that is no defect, however odd it looks
GOOD = ("good", "ok", "normal", HARMLESS)
_IGNORE = "__ignore__"  # LabelMe's own name for what is to be left out


def ticked(annotations: Sequence[Outlines]) -> list[str]:
    return [name for each in annotations for name, on in each.flags.items() if on and name != _IGNORE]


def is_ignored(annotations: Sequence[Outlines]) -> bool:
    return any(each.flags.get(_IGNORE) for each in annotations)


def defect_of(annotations: Sequence[Outlines]) -> str | None:
    """The label of the first shape or ticked flag that does not mean good. None for a good part."""
    flags = ticked(annotations)
    shapes = [shape.label or "defect" for each in annotations for shape in each.shapes]
    defect = next((label for label in shapes + flags if label.lower() not in GOOD), None)
    if defect and any(flag.lower() in GOOD for flag in flags):
        raise NcedgeError(f"{annotations[0].file} calls its image both good and {defect!r}")
    if not (flags or shapes) and any(name.lower() in GOOD for each in annotations for name in each.flags):
        raise NcedgeError(f"{annotations[0].file} has no flag ticked, not even the one for a good part")
    return defect
