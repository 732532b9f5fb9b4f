"""Encoder outputs on disk, so that the bench runs the product's own code without running its networks again."""

import hashlib
import os
import zlib
from contextlib import contextmanager
from functools import lru_cache

import torch
from safetensors.torch import load_file, save_file

from ncedge.models.detector import Detector
from ncedge.models.encoders import Cnn, Features, Transformer


@contextmanager
def cached_in(folder):
    """Meanwhile, each frame goes through each encoder once. Its outputs are kept in `folder`, in half precision."""
    keys, embed = [], Detector.embed

    def naming_frames(detector, image, light):
        ignored = "" if detector.ignored is None else f"-{zlib.crc32(detector.ignored.numpy().tobytes())}"
        keys[:] = [f"{hashlib.sha1(frame.numpy().tobytes()).hexdigest()[:20]}-{light}{ignored}" for frame in image]
        try:
            return embed(detector, image, light)
        finally:
            keys.clear()

    def caching(forward):
        def cached(encoder, pixels):
            if not keys or getattr(encoder, "attention", False):
                return forward(encoder, pixels)
            home = folder / f"{_name(encoder)}-{pixels.shape[3]}x{pixels.shape[2]}"
            found = [
                _maps(home / f"{key}.safetensors", encoder, forward, frame)
                for key, frame in zip(keys, pixels, strict=True)
            ]
            maps = {depth: torch.cat([each[str(depth)] for each in found]) for depth in encoder.layers}
            maps = {depth: each.to(torch.float32, memory_format=torch.channels_last) for depth, each in maps.items()}
            deepest = maps[max(maps)]
            return Features(maps, deepest.mean((2, 3)), deepest.norm(dim=1), smooth=isinstance(encoder, Cnn))

        return cached

    forwards = {kind: kind.forward for kind in (Transformer, Cnn)}
    Detector.embed = naming_frames
    for kind, forward in forwards.items():
        kind.forward = caching(forward)
    try:
        yield
    finally:
        Detector.embed = embed
        for kind, forward in forwards.items():
            kind.forward = forward


@lru_cache(8)
def _name(encoder):
    first = next(module for module in encoder.modules() if isinstance(module, torch.nn.Conv2d))
    return f"{zlib.crc32(first.weight.numpy().tobytes()):08x}-{'int8' if encoder.is_quantised else 'float'}"


def _maps(path, encoder, forward, frame):
    maps = load_file(path) if path.exists() else {}
    if any(str(depth) not in maps for depth in encoder.layers):
        maps |= {str(depth): each.half().contiguous() for depth, each in forward(encoder, frame[None]).maps.items()}
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(maps, partial := path.with_suffix(f".{os.getpid()}"))
        partial.replace(path)
    return maps
