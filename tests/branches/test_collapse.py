"""NC-TFAD's parts against plain loops over its equations, and the preset end to end."""

import math
from itertools import product

import cv2
import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from transformers import ViTConfig, ViTModel

from ncedge import Inspector
from ncedge.branches.collapse import losses, stream
from ncedge.branches.collapse.branch import Collapse
from ncedge.branches.collapse.stream import learn_batch, simplex_etf
from ncedge.demo.drawing import draw_part
from ncedge.formats.products import Geometry, RegionFilter
from ncedge.imaging import synthetic
from ncedge.models import region_filter
from ncedge.models.encoders import unit
from ncedge.runtime.regions import filter_regions, final_map
from ncedge.settings.branches import CollapseSettings
from tests.kernel_plan import build_real_engine
from tests.tensors import placed

CONFIG = CollapseSettings(kind="collapse", encoder="vit")


def plain_losses(z, y, p, tau=0.1, gamma=2.0):
    batch, classes = range(len(y)), sorted(set(y))
    members = {k: [i for i in batch if y[i] == k] for k in classes}
    nc = sum((z[i] @ p[y[i]] - 1) ** 2 / 2 for i in batch) / len(y)
    inter = intra = 0
    for k, rows in members.items():
        mean = sum(z[i] for i in rows) / len(rows)
        if len(classes) > 1:
            inter -= math.log(math.exp(mean @ p[k]) / sum(math.exp(mean @ p[c]) for c in classes)) / len(classes)
        for i in rows if len(rows) > 1 else []:
            intra -= math.log(sum(math.exp(z[i] @ z[j]) for j in rows if j != i) / (len(rows) - 1)) / len(rows) ** 2
    pairs, assignments = [], []
    for i in batch:
        g = sum(math.exp(z[i] @ z[j] / tau) for j in batch if j != i) + sum(
            math.exp(z[i] @ p[k] / tau) for k in classes
        )
        pairs += [math.exp(z[i] @ z[j] / tau) / g for j in members[y[i]] if j != i]
        assignments.append(math.exp(z[i] @ p[y[i]] / tau) / g)
    pair = -sum((1 - q) ** gamma * math.log(max(q, 1e-8)) for q in pairs) / max(1, len(pairs))
    return nc, inter, intra, pair - sum((1 - r) ** gamma * math.log(r) for r in assignments) / len(y)


@given(st.lists(st.integers(0, 1), min_size=1, max_size=9), st.integers(0, 999))
@example([1, 1, 1], 0)  # one class
@example([0], 0)  # one sample
@example([0, 1], 0)  # no positive pair
def test_each_loss_matches_its_equation(labels, seed):
    torch.manual_seed(seed)
    z, y, p = (
        unit(torch.randn(len(labels), 3).double()).requires_grad_(),
        torch.tensor(labels),
        simplex_etf(3).double(),
    )
    nc, inter, intra, fncc = plain_losses(z.detach().numpy(), labels, p.numpy())
    found = (
        losses.alignment(z, y, p),
        losses.inter_class(z, y, p),
        losses.intra_class(z, y),
        losses.focal_contrastive(z, y, p, 0.1, 2),
    )
    assert [loss.item() for loss in found] == pytest.approx([nc, inter, intra, fncc], abs=1e-7)
    total = losses.total_loss(z, y, p, CONFIG)
    assert total.item() == pytest.approx(nc + 0.9 * inter + 0.5 * intra + fncc)
    assert torch.autograd.grad(total, z)[0].isfinite().all()


@pytest.mark.parametrize("classes", [2, 5])
def test_prototypes_form_a_simplex_etf(classes):
    prototypes = simplex_etf(16, classes)
    expected = (classes * torch.eye(classes) - 1) / (classes - 1)
    assert torch.allclose(prototypes @ prototypes.T, expected, atol=1e-5)


def test_the_projection_learns_to_separate_in_few_steps():
    torch.manual_seed(0)
    shared, shift = {}, torch.randn(64)
    for _ in range(17):
        normal = torch.randn(64, 64)
        learn_batch(shared, normal, normal + shift, CONFIG)
    state = {name: shared[name][None] for name in ("projection", "etf")}
    normal = torch.randn(200, 64)
    assert (Collapse.confidence(normal + shift, state) > Collapse.confidence(normal, state)).float().mean() > 0.9
    assert shared["adam.step"] == 17


def test_the_map_follows_equations_22_to_26():
    torch.manual_seed(0)
    branch = Collapse(CONFIG, placed(torch.ones(4, 4), geometry=Geometry(size=(32, 32), tile=(32, 32), patch=8)))
    patches, prototypes, attention = unit(torch.randn(16, 4)), unit(torch.randn(5, 4)), torch.rand(4, 4)
    state = {"prototypes": prototypes[None], "q95": torch.tensor([0.4])}
    found = branch.localise({"patches": patches[None], "attention": attention[None]}, state)

    deviation = np.array([1 - max(float(r @ c) for c in prototypes) for r in patches]).reshape(4, 4)
    response = cv2.resize(1 / (1 + np.exp(-(deviation - 0.4) / 0.02)), (32, 32))
    prior = cv2.resize((attention / attention.max()).numpy(), (32, 32))
    precise = response * (0.2 + prior) ** 0.5
    pooled = [[precise[max(0, y - 2) : y + 3, max(0, x - 2) : x + 3].mean() for x in range(32)] for y in range(32)]
    expected = np.maximum(precise, 0.35 * np.array(pooled) * prior).reshape(8, 4, 8, 4).mean((1, 3))
    assert found[0].numpy() == pytest.approx(expected, abs=1e-4)


def plain_filter(values, config):
    def components(threshold):
        cells = {cell for cell in np.ndindex(values.shape) if values[cell] > np.float32(threshold) * values.max()}
        while cells:
            component = [cells.pop()]
            for y, x in component:
                touching = cells & set(product((y - 1, y, y + 1), (x - 1, x, x + 1)))
                cells -= touching
                component += touching
            yield set(component)

    seeds = [(max(values[cell] for cell in seed), seed) for seed in components(config.high)]
    weakest = min(sorted((peak for peak, _ in seeds), reverse=True)[: config.keep], default=0)
    filtered = values * np.float32(config.attenuation)
    for support in components(config.low):
        if any(peak >= weakest and seed & support for peak, seed in seeds):
            for cell in support:
                filtered[cell] = values[cell]
    return filtered


def in_graph(values, config):
    filtered, settled = region_filter.filter_regions(torch.from_numpy(values)[None], config)
    return {"map": values, "filtered_map": filtered[0].numpy(), "filter_settled": int(settled)}


@given(
    arrays(np.float32, (9, 11), elements=st.sampled_from([0, 0, 0, 0, 0.125, 0.25, 0.75, 0.875, 1]), fill=st.nothing()),
    st.integers(1, 4),
)
@example(np.zeros((9, 11), np.float32), 4)
def test_both_region_filters_match_a_flood_fill(values, keep):
    config = RegionFilter(keep=keep)
    outputs = in_graph(values, config)
    assert outputs["filter_settled"]
    assert np.array_equal(filter_regions(values, config), plain_filter(values, config))
    assert np.array_equal(outputs["filtered_map"], plain_filter(values, config))


def spiral(side):
    values, (y, x), (dy, dx) = np.zeros((side, side), np.float32), (0, -2), (0, 1)
    for length in [side + 1, *(n for n in range(side - 1, 0, -2) for _ in range(2))]:
        for _ in range(length):
            y, x = y + dy, x + dx
            values[y, max(x, 0)] = 0.3
        dy, dx = dx, -dy
    values[0, 0] = 1
    return values


@pytest.mark.parametrize(("steps", "enough"), [(56, False), (300, True)])
def test_on_a_spiral_the_graph_says_whether_its_steps_were_enough(steps, enough):
    values, config = spiral(21), RegionFilter(steps=steps)
    outputs = in_graph(values, config)
    assert outputs["filter_settled"] == enough
    assert np.array_equal(outputs["filtered_map"], values) == enough
    assert np.array_equal(final_map(outputs, config), values)


@pytest.mark.parametrize("invert", [False, True])
def test_damage_stays_on_the_object_and_within_its_limits(invert):
    rng = np.random.default_rng(0)
    frame = draw_part(rng, move=False)[0]
    frame = 255 - frame if invert else frame
    part = synthetic.foreground(frame)
    assert part[192, 256] and part[115, 256] and not part[10, 10]
    for _ in range(12):
        damaged, mask = synthetic.damage(frame, rng)
        changed = (damaged != frame).any(2)
        assert changed.any() and not changed[~mask].any() and not mask[~part].any()
        assert mask.sum() <= synthetic.MAX_DAMAGE * part.sum()
        assert cv2.connectedComponents(mask.view(np.uint8))[0] - 1 <= synthetic.MAX_REGIONS


def test_a_texture_is_damaged_anywhere_but_never_recoloured():
    rng = np.random.default_rng(0)
    texture = np.repeat(rng.integers(60, 200, (96, 96, 1), np.uint8), 3, axis=2)
    assert synthetic.foreground(texture) is None
    for _ in range(12):
        damaged, _ = synthetic.damage(texture, rng)
        assert (damaged != texture).any() and (damaged == damaged[..., :1]).all()


@pytest.mark.parametrize("backbone", ["dino", "cnn", "fused"])
@pytest.mark.slow
def test_the_preset_trains_updates_exports_builds_and_runs(backbone, ncedge, plate, tiny_yaml, tmp_path, bad_image):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    ViTModel(ViTConfig(patch_size=8, image_size=32, **sizes), add_pooling_layer=False).save_pretrained(
        tmp_path / "dino"
    )
    settings, model, bundle = tmp_path / "settings.yaml", tmp_path / "model", tmp_path / "bundle"
    memory = ", pc: {kind: memory, encoder: vit, depths: [1], rows: 64}" * (backbone == "fused")
    seed = 2 * (backbone == "cnn")  # with a random CNN, it is luck whether damage raises the score enough for a probe
    top = f"seed: {seed}\nfalse_reject: 0.2\nsize: [96, 64]\nregion_filter: {{steps: 8}}"
    settings.write_text(f"{top}\nbranches: {{nc: {{batch: 8}}{memory}}}")
    encoder = tiny_yaml.parent / "cnn" if backbone == "cnn" else tmp_path / "dino"
    assert (
        ncedge("train", plate, "-o", model, "--preset", "nc-tfad", "--backbone", encoder, "--config", settings)[0] == 0
    )
    assert ncedge("update", model, plate / "test/good", "--keep-suspects")[0] == 0
    status, _, err = ncedge("export", model, "-o", bundle, "--precision", "auto" if backbone == "dino" else "fp32")
    assert status == 0, err
    result = Inspector(bundle, "openvino").inspect(bad_image)
    assert list(result.branches) == ["nc", "pc"][: 1 + (backbone == "fused")]
    assert result.heatmap().shape == (384, 512)
    if backbone == "dino":
        build_real_engine(bundle, "fp16")


@pytest.mark.parametrize("replay", [0, 64])
def test_replay_mixes_products_in_a_batch_from_a_bounded_sample_of_the_stream(replay, monkeypatch):
    batches, shared, config = [], {}, CONFIG.model_copy(update={"replay": replay, "batch": 16})
    monkeypatch.setattr(stream, "total_loss", lambda z, *rest: batches.append(z) or losses.total_loss(z, *rest))
    torch.manual_seed(0)
    for token in torch.eye(8)[:2].repeat_interleave(30, 0):  # two products, one after the other
        learn_batch(shared, token.expand(8, -1), -token.expand(8, -1), config)
    normal, damaged = batches[-1].detach().chunk(2)
    assert damaged == pytest.approx(-normal)
    assert (len(normal), len(normal.round(decimals=3).unique(dim=0))) == ((16, 2) if replay else (8, 1))
    kept = shared.get("replay.normal", torch.zeros(0, 8))
    assert kept.sum(0)[:2].tolist() == pytest.approx([replay / 2] * 2, abs=replay / 5) and len(kept) == replay
    batches.clear()
    stream.rehearse(shared, config)
    assert sum(map(len, batches)) == 2 * replay
    assert not replay or len(batches[0].detach().round(decimals=3).unique(dim=0)) == 4


def test_the_images_that_set_the_limit_score_like_new_ones():
    """With so few tokens in so many dimensions, the projection learns each one by heart."""
    torch.manual_seed(0)
    branch, (learned, new) = Collapse(CONFIG, placed(torch.ones(4, 4), 384)), torch.randn(2, 96, 384)
    for part in torch.stack([learned, torch.randn(96, 384) + 0.1], dim=1).chunk(2):  # training, and then an update
        stream.learn_stream(branch.shared, part, CONFIG)
    state = {name: branch.shared[name][None] for name in ("projection", "etf")}
    limit = Collapse.confidence(new, state).quantile(0.8)
    held_out = branch.held_out({}, {"summary": learned}, {"summary": learned})["raw"]
    assert (Collapse.confidence(learned, state) > limit).float().mean() < 0.2 / 4
    assert (held_out > limit).float().mean() == pytest.approx(0.2, abs=0.12)
