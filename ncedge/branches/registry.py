"""The kinds of branch, by the `kind` in their settings."""

from ncedge.branches.collapse.settings import CollapseSettings
from ncedge.branches.colour.settings import ColourSettings
from ncedge.branches.counting.settings import CountSettings
from ncedge.branches.memory.settings import MemorySettings
from ncedge.branches.set_features.settings import SetSettings
from ncedge.branches.settings import BranchSettings
from ncedge.branches.taught.settings import TaughtSettings

KINDS: dict[str, type[BranchSettings]] = {
    "collapse": CollapseSettings,
    "colour": ColourSettings,
    "count": CountSettings,
    "memory": MemorySettings,
    "set": SetSettings,
    "taught": TaughtSettings,
}
