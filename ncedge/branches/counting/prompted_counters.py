"""Counters that take a concept's name. Prompts are encoded once, so no text encoder is exported."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ncedge.branches.counting.counters import Counter
from ncedge.errors import NcedgeError
from ncedge.models.tensors import Tensors
from ncedge.models.weights import settings

_OWL_CANDIDATES = 128
_SAME_OBJECT = 0.5  # intersection over the smaller box


class PromptedCounter(Counter):
    network: Any
    mean: Tensor
    std: Tensor

    def __init__(self, network: Any, side: int, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.network, self.side = network.eval().requires_grad_(False), side
        self.register_buffer("mean", 255 * torch.tensor(mean).view(1, 3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(1, 3, 1, 1))

    @abstractmethod
    def _blocks(self) -> nn.Module:
        """The vision transformer's blocks, which do most of the work."""

    def use_fp16(self) -> None:
        """The blocks' products run in FP16. Normalisation, the residual stream and the heads stay in FP32."""
        for module in self._blocks().modules():
            if isinstance(module, nn.Linear):
                module.half()
            elif isinstance(module, nn.LayerNorm):
                module.register_forward_hook(lambda _module, _input, output: output.half())

    def _input(self, pixels: Tensor) -> Tensor:
        return F.interpolate((pixels - self.mean) / self.std, (self.side, self.side), mode="bilinear")

    def forward(self, embedding: Tensors, state: Tensors) -> tuple[Tensor, Tensor]:
        return embedding["confidences"], embedding["boxes"]


class OwlCounter(PromptedCounter):
    """OWL-ViT and OWLv2: a box per patch, scored against each prompt."""

    least_confidence = 0.01
    prompts: Tensor

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        from transformers import AutoModelForZeroShotObjectDetection, AutoTokenizer

        network = AutoModelForZeroShotObjectDetection.from_pretrained(folder, attn_implementation="eager")
        clip_mean, clip_std = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
        super().__init__(network, network.config.vision_config.image_size, clip_mean, clip_std)
        text = AutoTokenizer.from_pretrained(folder)(
            [f"a photo of a {name}" for name in names],
            padding=True,
            truncation=True,
            max_length=16,
            return_tensors="pt",
        )
        clip = getattr(network, network.config.model_type)
        self.register_buffer("prompts", clip.text_projection(clip.text_model(**text).pooler_output))
        clip.text_model = None

    def _blocks(self) -> nn.Module:
        return getattr(self.network, self.network.config.model_type).vision_model.encoder

    def embed(self, pixels: Tensor, tokens: Tensor) -> Tensors:
        feature_map = self.network.image_embedder(self._input(pixels))[0]
        features = feature_map.flatten(1, 2)
        logits = self.network.class_predictor(features, self.prompts.expand(len(pixels), -1, -1))[0]
        centres, sizes = self.network.box_predictor(features, feature_map).chunk(2, dim=2)

        confidences, best = logits.transpose(1, 2).sigmoid().topk(min(_OWL_CANDIDATES, features.shape[1]), dim=2)
        boxes = torch.cat([centres - sizes / 2, sizes], dim=2)[:, None].expand(-1, len(self.prompts), -1, -1)
        boxes = boxes.gather(2, best[..., None].expand(-1, -1, -1, 4))
        return {"confidences": confidences * _first_of_their_object(boxes), "boxes": boxes}


def _first_of_their_object(boxes: Tensor) -> Tensor:
    """(..., Q): 1 for each of the descending (..., Q, 4) boxes that no earlier one overlaps, else 0."""
    low, size = boxes.chunk(2, dim=-1)
    high, area = low + size, size[..., 0] * size[..., 1]
    common = torch.minimum(high[..., None, :], high[..., None, :, :]) - torch.maximum(
        low[..., None, :], low[..., None, :, :]
    )
    overlap = (
        common[..., 0].relu() * common[..., 1].relu() / (torch.minimum(area[..., None], area[..., None, :]) + 1e-7)
    )
    rank = torch.arange(boxes.shape[-2], device=boxes.device)
    return ((overlap * (rank[:, None] > rank)).amax(-1) < _SAME_OBJECT).float()


class Sam3Counter(PromptedCounter):
    """SAM3: one vision pass, then its detector once per prompt. Its masks are not computed in the graph."""

    least_confidence = 0.2
    prompts: Tensor
    prompt_masks: Tensor

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        from transformers import AutoTokenizer, Sam3Model

        network = Sam3Model.from_pretrained(folder, attn_implementation="eager")
        super().__init__(network, network.config.vision_config.backbone_config.image_size, [0.5] * 3, [0.5] * 3)
        text = AutoTokenizer.from_pretrained(folder)(
            list(names), padding="max_length", truncation=True, max_length=32, return_tensors="pt"
        )
        self.register_buffer(
            "prompts", network.get_text_features(text["input_ids"], text["attention_mask"]).pooler_output
        )
        self.register_buffer("prompt_masks", text["attention_mask"])
        network.text_encoder = None

    def _blocks(self) -> nn.Module:
        return self.network.vision_encoder.backbone.layers

    def embed(self, pixels: Tensor, tokens: Tensor) -> Tensors:
        from transformers.modeling_outputs import BaseModelOutputWithPooling

        vision, count = self.network.get_vision_features(self._input(pixels)), len(pixels)
        confidences, boxes = [], []
        for prompt, mask in zip(self.prompts, self.prompt_masks, strict=True):
            text = BaseModelOutputWithPooling(pooler_output=prompt.expand(count, -1, -1))
            found = self.network(vision_embeds=vision, text_embeds=text, attention_mask=mask.expand(count, -1))
            confidences.append(found.pred_logits.sigmoid() * found.presence_logits.sigmoid())
            low, high = found.pred_boxes.chunk(2, dim=2)
            boxes.append(torch.cat([low, high - low], dim=2))
        return {"confidences": torch.stack(confidences, dim=1), "boxes": torch.stack(boxes, dim=1)}


def load_prompted(folder: Path, names: Sequence[str]) -> PromptedCounter:
    kind = settings(folder).get("model_type")
    if kind in ("owlvit", "owlv2"):
        return OwlCounter(folder, names)
    if kind in ("sam3", "sam3_video"):
        return Sam3Counter(folder, names)
    raise NcedgeError(f"a counter must be SAM3, OWL-ViT or OWLv2; {folder} holds a {kind}")
