"""Reading models and bundles of format 2."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from ncedge.formats.version_1 import upgrade_tensor_name

_RENAMED = {
    r"^recipe\.": "",
    r"\.calibration_set\.": ".kept.",
    r"\.store\.": ".stores.",
    r"\.defects\.frame$": ".defects",
    r"(\.stores\.[^.]+)\.descriptors$": r"\1.rows",
    r"\.origin(s?)$": r".serial\1",
    r"\.priorities$": ".priority",
    r"\.images$": ".next_serial",
}


def upgrade_manifest(document: dict[str, Any]) -> dict[str, Any]:
    keys = {"recipes": "families", "previous_recipes": "previous_families", "rounded": "quantised"}
    return {keys.get(key, key): value for key, value in document.items()}


def upgrade_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Without the keys that only steered how a new product was learned, and that are gone."""

    def without(table: dict[str, Any], key: str) -> dict[str, Any]:
        return {name: value for name, value in table.items() if name != key}

    branches = {name: without(branch, "on_trial") for name, branch in settings["branches"].items()}
    return without(settings, "choose_branches") | {"branches": branches, "fusion": without(settings["fusion"], "trim")}


def upgrade_state(stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A model's state of any format, as today's. A rollback can bring an old one back at any time."""
    if any(name.endswith(".next_serial") for name in stored):
        return stored
    state = {}
    for name, array in stored.items():
        name = upgrade_tensor_name(name)
        for old, new in _RENAMED.items():
            name = re.sub(old, new, name)
        state[name] = array[:, 0].astype(np.int64) if name.endswith((".serial", ".serials")) else array
    for name, array in list(state.items()):
        owner, _, key = name.rpartition(".")
        if key == "next_serial":
            state[f"{owner}.images"] = array - state.get(f"{owner}.forgotten", 0)
        elif key == "hardest":  # without windows, their places did not matter
            state.setdefault(f"{owner}.cells", np.tile(np.arange(array.shape[1]), (len(array), 1)))
    return state


def upgrade_bundle(document: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A limit that `calibrate` had moved shows only in the state, and only where that has the trained one too."""
    for index, family in enumerate(document["recipes"]):
        state = load_file(folder / document["parts"][f"state-{index + 1}" if index else "state"]["path"])
        factors = state["calibration.limit"] / state.get("product.trained_limit", state["calibration.limit"])
        for product, factor in zip(family["products"], factors.tolist(), strict=True):
            if factor != 1 and not product.get("limit_origin"):
                product |= {"limit_factor": factor, "limit_origin": "set with an earlier release"}
    return upgrade_manifest(document)
