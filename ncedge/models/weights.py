"""Pretrained weights, by Hugging Face name or from a folder in the same layout."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import GatedRepoError, RemoteEntryNotFoundError
from safetensors.torch import save_file

from ncedge.errors import NcedgeError, describe

_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_SETTINGS = ("config.json", "preprocessor_config.json")
_TOKENIZER = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.json", "merges.txt")
_REVISIONS = {  # those that were measured, so that a later upload cannot change a model; others follow `main`
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-large": "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet18.tv_in1k": "bbd144b3e5565108aad885f145491d11bc6ce807",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/wide_resnet50_2.tv_in1k": "343c5fa59ca8a131e0cdf42144a641b36a0387c2",
}


def fetch(source: str, tokenizer: bool = False) -> Path:
    """The folder that holds `source`, which is downloaded unless it is a folder or in the cache."""
    folder = Path(source)
    if not folder.is_dir():
        if folder.is_absolute() or source.startswith("."):
            raise NcedgeError(f"{source}: no such folder")
        try:
            folder = Path(hf_hub_download(source, _SETTINGS[0], revision=_REVISIONS.get(source))).parent
            for name in (_SETTINGS[1], *_TOKENIZER * tokenizer):
                _download(source, name)
            any(_download(source, name) for name in _WEIGHTS)
        except Exception as error:
            raise download_error(source, error) from None
    if not ((folder / _SETTINGS[0]).is_file() and any((folder / name).is_file() for name in _WEIGHTS)):
        raise NcedgeError(f"{source} must hold {_SETTINGS[0]} and {_WEIGHTS[0]}")
    return folder


def _download(source: str, name: str) -> bool:
    try:
        return bool(hf_hub_download(source, name, revision=_REVISIONS.get(source)))
    except RemoteEntryNotFoundError:
        return False
    except FileNotFoundError:  # offline, and not in the cache
        if name not in _WEIGHTS:
            return False
        raise


def download_error(source: str, error: Exception) -> NcedgeError:
    if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
        return NcedgeError(
            f"the weights of {source} are gated: ask for access at https://huggingface.co/{source}, "
            "then run `hf auth login`"
        )
    return NcedgeError(
        f"cannot download the weights of {source}. Check the name and the connection to huggingface.co, "
        f"or download them elsewhere and name their folder instead. ({describe(error)[:160]})"
    )


def copy_weights(source: Path, destination: Path) -> None:
    """Copy a model in its published layout, which later releases of its library will still read."""
    destination.mkdir()
    for name in (*_SETTINGS, *_TOKENIZER, _WEIGHTS[0]):
        if (source / name).is_file():
            shutil.copyfile(source / name, destination / name)
    if not (source / _WEIGHTS[0]).is_file():
        tensors = torch.load(source / _WEIGHTS[1], map_location="cpu", weights_only=True)
        save_file({k: v.contiguous() for k, v in tensors.items()}, destination / _WEIGHTS[0], {"format": "pt"})


def settings(folder: Path) -> dict[str, Any]:
    """A model's configuration, over that of its preprocessor."""
    files = [folder / name for name in reversed(_SETTINGS) if (folder / name).is_file()]
    return {key: value for file in files for key, value in json.loads(file.read_bytes()).items()}
