"""The kinds of branch, by the `kind` in their settings."""

from ncedge.branches.collapse.branch import Collapse
from ncedge.branches.colour import Colour
from ncedge.branches.counting.branch import Counting
from ncedge.branches.layout import Layout
from ncedge.branches.memory import PatchMemory
from ncedge.branches.set_features import SetFeatures
from ncedge.branches.taught import Taught
from ncedge.models.branch import Branch

BRANCHES: dict[str, type[Branch]] = {
    "collapse": Collapse,
    "colour": Colour,
    "count": Counting,
    "layout": Layout,
    "memory": PatchMemory,
    "set": SetFeatures,
    "taught": Taught,
}
