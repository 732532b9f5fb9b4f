"""Files as cameras and people save them."""

import io
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ncedge import Inspector
from ncedge.datasets.folders import images_in
from ncedge.datasets.masks import read_mask
from ncedge.errors import ImageError
from ncedge.formats.products import Focus, Geometry
from ncedge.imaging.anomaly_map import AnomalyMap
from ncedge.imaging.decoding import read_image
from ncedge.imaging.preprocessing import preprocess
from ncedge.runtime.regions import find_regions
from ncedge.settings.loading import load_config
from ncedge.training.survey import Survey

FORMATS = [
    ("png", {}),
    ("bmp", {}),
    ("tiff", {}),
    ("tiff", {"compression": "tiff_lzw"}),
    ("webp", {"lossless": True}),
    ("ppm", {}),
]


@pytest.fixture(scope="module")
def any_colour(workshop):
    """An earlier release's bundle, which does not know that it learned colour images."""
    stored = shutil.copytree(Path(__file__).parents[1] / "releases/format-1/bundle", workshop / "any-colour")
    with Inspector(stored, "cpu") as opened:
        yield opened


def saved(picture, kind, **options):
    picture.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(("kind", "options"), FORMATS)
@pytest.mark.parametrize("base", ["P", "L"])
def test_one_picture_scores_the_same_in_every_format_and_mode(inspector, any_colour, bad_image, kind, options, base):
    picture, inspector = Image.open(bad_image).convert(base), any_colour if base == "L" else inspector
    expected = inspector.inspect(np.array(picture.convert("RGB"))[..., ::-1]).score
    assert expected is not None
    for mode in ("RGB", "RGBA", base) if kind != "ppm" else ("RGB", "L")[: 1 + (base == "L")]:
        assert inspector.inspect(saved(picture.convert(mode), kind, **options)).score == expected


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("colour", [0, 1])
def test_deep_images_get_one_scale_from_training(good_image, tmp_path, suffix, bits, colour):
    shallow = cv2.imread(str(good_image), colour)
    for name, pixels in (("bright", shallow), ("dark", shallow // 8)):
        cv2.imwrite(str(tmp_path / f"{name}{suffix}"), np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16))
    geometry = Survey([tmp_path / f"bright{suffix}"]).geometry(load_config(), 14)
    assert geometry.bit_depth == bits
    for name, pixels in (("bright", shallow), ("dark", shallow // 8)):
        assert np.array_equal(
            preprocess(read_image(tmp_path / f"{name}{suffix}"), geometry), preprocess(pixels, geometry)
        )


@pytest.mark.parametrize("kind", ["jpeg", "png", "tiff", "webp"])
def test_exif_rotation_applies_to_images_and_masks_alike(tmp_path, kind):
    upright, exif = np.zeros((32, 64), np.uint8), Image.Exif()
    upright[:16, :16], exif[0x0112] = 255, 6
    path = tmp_path / f"turned.{kind}"
    path.write_bytes(saved(Image.fromarray(np.rot90(upright)), kind, exif=exif, lossless=True))
    assert np.abs(np.atleast_3d(read_image(path))[..., 0].astype(int) - upright).max() < 30
    assert np.array_equal(read_mask(path), upright > 0)


def test_odd_names_are_read_and_clutter_is_passed_over(inspector, good_image, tmp_path):
    names = ["9.png", "10.PNG", "really a png.JPG", "pièce/部品.png"]
    for name in [*names, "Thumbs.db", ".DS_Store", "._9.png", "notes.txt", ".trash/1.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(good_image, tmp_path / name)
    found = images_in(tmp_path)
    assert found[:2] == [tmp_path / "9.png", tmp_path / "10.PNG"] and set(found) == {tmp_path / name for name in names}
    assert {inspector.inspect(path).score for path in found} == {inspector.inspect(good_image).score}


@pytest.mark.parametrize(
    ("kind", "options"), [*FORMATS, ("jpeg", {}), ("jpeg", {"progressive": True}), ("webp", {"quality": 99})]
)
@pytest.mark.parametrize("kept", [0, 0.01, 0.5, 0.97, 0.99])
@pytest.mark.parametrize("preallocated", [False, True])
def test_a_half_written_file_never_passes(inspector, good_image, kind, options, kept, preallocated):
    data = saved(Image.open(good_image), kind, **options)
    cut = data[: int(kept * len(data))]
    result = inspector.inspect(cut.ljust(len(data), b"\0") if preallocated else cut)
    assert (result.verdict, result.score) == ("error", None)


@pytest.mark.parametrize("level", [0, 128, 255])
@pytest.mark.parametrize("noise", [0, 8])
def test_a_blank_frame_never_passes(inspector, level, noise):
    frame = np.random.default_rng(0).normal(level, noise, (384, 512, 3)).clip(0, 255).astype(np.uint8)
    assert inspector.inspect(frame).verdict == ("reject" if noise else "error")


@pytest.mark.parametrize(
    "given",
    [
        np.ones((9, 9, 3), np.float32),
        np.ones((3, 90, 90), np.uint8),
        np.ones((1, 9, 9, 3), np.uint8),
        np.ones((0, 9), np.uint8),
        np.ones(9, np.uint8),
        None,
    ],
)
def test_a_wrong_array_is_an_error_that_says_what_is_expected(inspector, given):
    result = inspector.inspect(given)
    assert result.verdict == "error" and result.reason.startswith("expected")


@pytest.mark.parametrize("size", [(511, 383), (1031, 777), (4, 3)])
def test_odd_and_tiny_sizes_are_scored(inspector, bad_image, size):
    result = inspector.inspect(cv2.resize(cv2.imread(str(bad_image)), size, interpolation=cv2.INTER_AREA))
    assert result.verdict == "reject" and result.heatmap().shape == size[::-1]


def test_a_frame_of_another_shape_is_reported(inspector, good_image):
    result = inspector.inspect(cv2.resize(cv2.imread(str(good_image)), (512, 200)))
    assert result.verdict == "error" and "512×200" in result.reason


@pytest.mark.parametrize("side", [10_001, 60_000])
def test_a_huge_image_is_refused_under_a_memory_cap(tmp_path, side):
    pytest.importorskip("resource")

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    (tmp_path / "huge.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(9999))))
    program = (
        "import resource, pathlib; resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30));"
        "from ncedge.imaging.decoding import read_image; read_image(pathlib.Path('huge.png'))"
    )
    child = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "ImageError: the image has more than 100 megapixels" in child.stderr


FOCUS = Focus(source=(0.25, 0.75, 0.0, 0.5), input=(14, 98, 0, 84))


@given(
    st.integers(600, 1500),
    st.integers(600, 1500),
    st.floats(0, 1),
    st.floats(0, 1),
    st.sampled_from([None, FOCUS]),
    st.sampled_from([None, (50, 20, 500, 400)]),
)
def test_a_spot_anywhere_survives_resizing_and_maps_back_to_its_place(width, height, across, down, focus, roi):
    geometry = Geometry(size=(112, 112), tile=(112, 112), patch=14, focus=focus, roi=roi)
    left, top, w, h = roi or (0, 0, width, height)
    x, y, pixels = (left + int(across * (w - 40)), top + int(down * (h - 40)), np.zeros((height, width), np.uint8))
    pixels[y : y + 40, x : x + 40] = 255
    values = preprocess(pixels, geometry)[..., 0].astype(np.float32)
    anomaly = AnomalyMap(2 * values / values.max(), geometry, pixels.shape)
    (region,) = find_regions(anomaly)
    assert region.box == pytest.approx((x, y, 40, 40), abs=max(w, h) / 25)
    assert 0 < region.area <= region.box[2] * region.box[3]
    assert anomaly.in_source()[y + 20, x + 20] > 1


def test_a_region_of_interest_outside_the_frame_is_an_error():
    with pytest.raises(ImageError, match="outside this 64×48 frame"):
        preprocess(
            np.eye(48, 64, dtype=np.uint8), Geometry(size=(28, 28), tile=(28, 28), patch=14, roi=(40, 0, 30, 30))
        )


def test_the_input_follows_the_aspect_ratio_and_favours_a_small_part(tmp_path):
    rng = np.random.default_rng(0)
    texture, scene = rng.integers(0, 255, (300, 1200), np.uint8), np.full((800, 800), 20, np.uint8)
    scene[200:500, 300:600] = cv2.resize(texture[:30, :30], (300, 300))
    cv2.imwrite(str(tmp_path / "texture.png"), texture)
    cv2.imwrite(str(tmp_path / "scene.png"), scene)
    wide, focused = (
        Survey([tmp_path / f"{name}.png"]).geometry(load_config(patches=400), 14) for name in ("texture", "scene")
    )
    assert (wide.grid, wide.focus) == ((10, 40), None)
    assert focused.focus.source == pytest.approx((0.375, 0.75, 0.25, 0.625), abs=0.04)
    assert focused.focus.input[1] - focused.focus.input[0] > 0.6 * focused.size[0]
