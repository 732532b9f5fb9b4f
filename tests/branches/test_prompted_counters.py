"""Text-prompted counters: SAM3's architecture with random weights, and OWL-ViT with real ones."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from huggingface_hub.errors import GatedRepoError
from transformers import CLIPTokenizer, Sam3Config, Sam3Model

from ncedge import Inspector
from ncedge.branches.counting.prompted_counters import OwlCounter, Sam3Counter, _first_of_their_object, load_prompted
from ncedge.datasets.folders import images_in
from ncedge.imaging.decoding import read_image
from ncedge.models import weights
from ncedge.runtime.bundle import Bundle
from tests.conftest import need_weights
from tests.kernel_plan import build_real_engine

OWL = "google/owlvit-base-patch32"


@pytest.fixture(scope="module")
def tiny_sam3(workshop):
    torch.manual_seed(0)
    small = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    backbone = small | {
        "model_type": "sam3_vit_model",
        "num_hidden_layers": 2,
        "image_size": 112,
        "window_size": 4,
        "global_attn_indexes": [1],
        "pretrain_image_size": 56,
    }
    letters = [*"abcdefghijklmnopqrstuvwxyz"]
    words = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    config = Sam3Config(
        vision_config={"backbone_config": backbone, "fpn_hidden_size": 32},
        text_config=small
        | {"num_hidden_layers": 1, "vocab_size": len(words), "projection_dim": 32, "max_position_embeddings": 32},
        geometry_encoder_config=small | {"num_layers": 1},
        detr_encoder_config=small | {"num_layers": 1},
        detr_decoder_config=small | {"num_layers": 2, "num_queries": 12},
        mask_decoder_config={"hidden_size": 32, "num_attention_heads": 2},
    )
    network = Sam3Model(config)
    for parameter in network.dot_product_scoring.parameters():  # spread the confidences
        parameter.data *= 10
    network.save_pretrained(workshop / "sam3")
    CLIPTokenizer({word: index for index, word in enumerate(words)}, []).save_pretrained(workshop / "sam3")
    return workshop / "sam3"


@pytest.mark.slow
def test_sam3_exports_without_its_text_encoder_and_builds(
    ncedge, plate, tiny_yaml, tiny_sam3, tmp_path, monkeypatch, good_image
):
    monkeypatch.setattr(Sam3Counter, "least_confidence", 0)
    counts = ("--count", "screw", "--count", "hex nut", "--counter", tiny_sam3)
    settings = tiny_yaml.with_name("sam3.yaml")
    settings.write_text(tiny_yaml.read_text() + "int8: false\n")  # as in the preset `fusion`
    assert (
        ncedge("train", *images_in(plate / "train")[:10], "-o", tmp_path / "model", "--config", settings, *counts)[0]
        == 0
    )
    assert ncedge("export", tmp_path / "model", "-o", tmp_path / "bundle")[0] == 0
    assert list(Inspector(tmp_path / "bundle", "cpu").inspect(good_image).counts) == ["screw", "hex nut"]
    graph = Bundle.open(tmp_path / "bundle").families[0].graph("fp32").read_bytes()
    assert b"detr_decoder" in graph and b"text_encoder" not in graph and b"mask_decoder" not in graph
    halved = onnx.load(Bundle.open(tmp_path / "bundle").families[0].graph("fp16")).graph.initializer
    assert any("backbone.layers" in each.name and each.data_type == onnx.TensorProto.FLOAT16 for each in halved)
    build_real_engine(tmp_path / "bundle", "fp32")
    build_real_engine(tmp_path / "bundle", "fp16")


@torch.no_grad()
@pytest.mark.parametrize("kind", ["sam3", pytest.param("owl", marks=pytest.mark.slow)])
def test_fp16_halves_the_blocks_and_keeps_the_confidences(kind, request, good_image):
    if kind == "owl":
        need_weights(OWL, tokenizer=True)
    folder = weights.fetch(OWL, tokenizer=True) if kind == "owl" else request.getfixturevalue("tiny_sam3")
    pixels = torch.from_numpy(np.ascontiguousarray(read_image(good_image)[..., ::-1])).permute(2, 0, 1)[None].float()
    counter = load_prompted(folder, ["screw"])
    expected = counter.embed(pixels, None)["confidences"].topk(4).values
    counter.use_fp16()
    found = counter.embed(pixels, None)
    halved = {type(m) for m in counter.modules() if any(p.dtype == torch.float16 for p in m.parameters(False))}
    assert halved == {torch.nn.Linear} and {each.dtype for each in found.values()} == {torch.float32}
    assert found["confidences"].topk(4).values == pytest.approx(expected, rel=0.01)


def test_gated_weights_say_how_to_get_access(ncedge, plate, tiny_yaml, tmp_path, monkeypatch):
    def gated(*_, **__):
        raise GatedRepoError("401", response=SimpleNamespace(headers={}, request=None))

    monkeypatch.setattr(weights, "hf_hub_download", gated)
    status, _, err = ncedge("train", plate, "-o", tmp_path / "model", "--config", tiny_yaml, "--count", "screw")
    assert status == 1 and "ask for access at https://huggingface.co/facebook/sam3" in err


def test_overlapping_boxes_count_once():
    boxes = torch.tensor([[0, 0, 4, 4], [1, 1, 2, 2], [3, 3, 4, 4], [9, 9, 1, 1]]).float()
    assert _first_of_their_object(boxes).tolist() == [1, 0, 1, 1]


@torch.no_grad()
@pytest.mark.slow
def test_owl_gives_the_librarys_own_confidences(good_image):
    need_weights(OWL, tokenizer=True)
    from transformers import AutoTokenizer, OwlViTForObjectDetection

    folder = weights.fetch(OWL, tokenizer=True)
    pixels = torch.from_numpy(np.ascontiguousarray(read_image(good_image)[..., ::-1])).permute(2, 0, 1)[None].float()
    counter = OwlCounter(folder, ["screw", "giraffe"])
    found = counter.embed(pixels, None)["confidences"][0, :, 0]
    text = AutoTokenizer.from_pretrained(folder)(
        ["a photo of a screw", "a photo of a giraffe"], padding=True, return_tensors="pt"
    )
    expected = OwlViTForObjectDetection.from_pretrained(folder)(pixel_values=counter._input(pixels), **text)
    assert found == pytest.approx(expected.logits[0].sigmoid().amax(0), rel=1e-3)
    assert found[0] > counter.least_confidence > found[1]


@pytest.mark.slow
def test_a_concept_that_is_never_found_stops_training(ncedge, plate, tiny_yaml, tiny_sam3, tmp_path, monkeypatch):
    monkeypatch.setattr(Sam3Counter, "least_confidence", 1)
    counts = ("--count", "giraffe", "--counter", tiny_sam3)
    status, _, err = ncedge(
        "train", *images_in(plate / "train")[:10], "-o", tmp_path / "model", "--config", tiny_yaml, *counts
    )
    assert status == 1 and "'giraffe' was not found in the good images" in err and not (tmp_path / "model").exists()
