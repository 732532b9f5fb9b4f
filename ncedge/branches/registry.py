"""The kinds of branch, by the `kind` in their settings."""

from ncedge.branches.collapse.settings import CollapseSettings
from ncedge.branches.counting.settings import CountSettings
from ncedge.branches.memory.settings import MemorySettings
from ncedge.branches.set_features.settings import SetSettings
from ncedge.branches.settings import BranchSettings

KINDS: dict[str, type[BranchSettings]] = {
    "collapse": CollapseSettings,
    "count": CountSettings,
    "memory": MemorySettings,
    "set": SetSettings,
}
