"""Reading models and bundles of format 1, which had one recipe and kept the training settings in the manifest."""

import re
from itertools import compress
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from ncedge.formats.products import is_steady

_COUNT_OUTPUTS = ("counts", "expected_counts", "count_deviations", "instances")
_RENAMED = {
    r"^(product\.\d+)\.ledger\.": r"\1.calibration_set.",
    r"^(product\.\d+\.(calibration_set|samples))\.lot$": r"\1.priority",
    r"^(product\.\d+\.calibration_set\.[^.]+)\.witnesses$": r"\1.hardest",
    r"^(shared\.[^.]+)\.lots$": r"\1.priorities",
    r"^(?=product\.|shared\.)": "recipe.0.",
}


def upgrade_model(document: dict[str, Any]) -> dict[str, Any]:
    def recipes(products: list[Any]) -> list[dict[str, Any]]:
        return [{"geometry": document["geometry"], "products": products}] if products else []

    kept = {key: document[key] for key in ("parts", "ncedge", "preset", "config")}
    return kept | {"recipes": recipes(document["products"]), "previous_recipes": recipes(document["previous_products"])}


def upgrade_tensor_name(name: str) -> str:
    """Today's name for a tensor in a model's state. A rollback can bring a state of format 1 back at any time."""
    for old, new in _RENAMED.items():
        name = re.sub(old, new, name)
    return name


def upgrade_bundle(document: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Reads only the few settings that the runtime needs, so that no other can stop a station."""
    config, products = document["config"], document["products"]
    branches = [_branch(name, axis, config["branches"][name]) for name, axis in document["branches"].items()]
    if counted := next((branch["counts"] for branch in branches if branch.get("counts")), None):
        state = load_file(folder / document["parts"]["state"]["path"])
        # At the middle one of five confidence levels.
        steady = is_steady(
            state["count.usual"][..., 2],
            state["count.deviation"][..., 2],
            config["branches"]["count"]["deviation_floor"],
        )
        products = [
            p | {"steady_counts": list(compress(counted, flags))} for p, flags in zip(products, steady, strict=True)
        ]
    recipe = {
        "geometry": document["geometry"],
        "graph_key": document["graph_key"],
        "branches": branches,
        "products": products,
    }
    kept = ("parts", "ncedge", "preset", "model", "precision", "batch", "review", "min_region")
    return {key: document[key] for key in kept} | {
        "recipes": [recipe],
        "norm": config["fusion"]["p"],
        "region_filter": config["region_filter"],
        "max_products": config["max_products"],
    }


def _branch(name: str, axis: str, settings: dict[str, Any]) -> dict[str, Any]:
    branch = {"name": name, "axis": axis, "local": axis == "structural", "echoes": settings.get("pooling") == "max"}
    if settings["kind"] == "count":
        branch |= {"outputs": _COUNT_OUTPUTS, "counts": [each["name"] for each in settings["concepts"]], "veto": True}
    return branch
