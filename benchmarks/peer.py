"""anomalib's side of the comparison. Run it with the Python of an environment that has anomalib.

    python benchmarks/peer.py {anomalydino,padim,patchcore,efficientad} DATASET OUT [--export] [--maps]

Trains on the good images. `--export` writes anomalib's own ONNX export and its INT8 form for OpenVINO, and `--maps`
writes each test image's score and map to OUT/maps.npz. PaDiM and PatchCore use ResNet-18, and PatchCore keeps 1% of the
patches of at most 64 images, which makes it fast. EfficientAD-S is not trained, so only its speed means something.
"""

import argparse
import json
import resource
import sys
import time
from pathlib import Path

sys.modules["openvino_telemetry"] = None

import numpy as np  # noqa: E402
import timm  # noqa: E402
import torch  # noqa: E402
from anomalib.data.utils import read_image  # noqa: E402
from anomalib.models import AnomalyDINO, EfficientAd, Padim, Patchcore  # noqa: E402
from huggingface_hub import hf_hub_download  # noqa: E402
from safetensors.torch import load_file  # noqa: E402

RESNET = "resnet18.tv_in1k"
CALIBRATION_IMAGES, PATCHCORE_IMAGES = 8, 64
RENAMES = {
    "embeddings.cls_token": "cls_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "attention.output.dense": "attn.proj",
    "attention.attention.query": "attn.qkv",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
    "layernorm": "norm",
}


def dinov2_for_timm():
    """facebook/dinov2-small under timm's names, so that both sides use one set of weights."""
    source, weights = load_file(hf_hub_download("facebook/dinov2-small", "model.safetensors")), {}
    for name, tensor in source.items():
        if ".query." in name:
            tensor = torch.cat([source[name.replace("query", part)] for part in ("query", "key", "value")])
        if not any(part in name for part in (".key.", ".value.", "mask_token")):
            for old, new in RENAMES.items():
                name = name.replace(old, new)
            weights[name] = tensor
    return weights


def anomaly_dino():
    create = timm.create_model
    timm.create_model = lambda name, **options: create(name, **options | {"pretrained": False})
    module = AnomalyDINO()
    module.model.feature_encoder.feature_extractor.load_state_dict(dinov2_for_timm())
    return module


MODELS = {
    "anomalydino": anomaly_dino,
    "padim": lambda: Padim(backbone=RESNET, n_features=100),
    "patchcore": lambda: Patchcore(backbone=RESNET, coreset_sampling_ratio=0.01),
    "efficientad": EfficientAd,
}


def export(module, good, folder):
    """The INT8 form is made as anomalib's `INT8_PTQ` makes it, but from the ONNX file that is there already."""
    import nncf  # here, so that the peer's training time does not count it
    import openvino

    module.post_processor.enable_normalization = module.post_processor.enable_thresholding = False
    images = [read_image(path, as_tensor=True)[None] for path in good[:CALIBRATION_IMAGES]]
    graph = module.to_onnx(folder, input_size=tuple(images[0].shape[2:]))
    quantised = nncf.quantize(openvino.convert_model(graph), nncf.Dataset([each.numpy() for each in images]))
    openvino.save_model(quantised, folder / "int8/model.xml", compress_to_fp16=False)


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=MODELS)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--export", action="store_true")
    parser.add_argument("--maps", action="store_true")
    parser.add_argument("--started", type=float, default=time.time(), help="when this process was started")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    good = [path for split in ("train", "validation") for path in sorted(args.dataset.glob(f"{split}/good/*"))]

    module = MODELS[args.kind]()

    def forward(path):
        return module.model(module.pre_processor.transform(read_image(path, as_tensor=True)[None]))

    if args.kind != "efficientad":
        module.model.train()
        for path in good[: PATCHCORE_IMAGES if args.kind == "patchcore" else None]:
            forward(path)
        module.fit()
    module.eval()
    memory_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    (args.out / "training.json").write_text(json.dumps({"seconds": time.time() - args.started, "memory_mb": memory_mb}))

    if args.export:
        export(module, good, args.out)
    if args.maps:
        results = {str(path): forward(path) for path in sorted(args.dataset.glob("test/*/*"))}
        np.savez(
            args.out / "maps.npz",
            paths=list(results),
            scores=[float(result.pred_score) for result in results.values()],
            maps=[result.anomaly_map[0, 0].numpy() for result in results.values()],
        )


if __name__ == "__main__":
    main()
