"""Files with several pictures, unsupported files, and what other systems leave in folders."""

import io

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from ncedge.datasets.folders import images_in
from ncedge.errors import ImageError
from ncedge.imaging.decoding import decode_image
from tests.drawn import draw_part

PART = draw_part()
RGB, OTHER = PART[..., ::-1], draw_part(1)[::-1]
DEEP = RGB.astype(np.uint16) * 257
PLANES = {"photometric": "rgb", "planarconfig": 2}


def saved(kind, *pictures, **options):
    first, *more = map(Image.fromarray, pictures)
    first.save(buffer := io.BytesIO(), kind, **options, **({"save_all": True, "append_images": more} if more else {}))
    return buffer.getvalue()


def tiff(*pages, **options):
    """Each page is its pixels and how to write them."""
    with tifffile.TiffWriter(buffer := io.BytesIO(), **options) as writer:
        for pixels, how in pages:
            writer.write(pixels, **how)
    return buffer.getvalue()


def with_tag(data, name, value):
    with tifffile.TiffFile(buffer := io.BytesIO(data)) as file:
        file.pages[0].tags[name].overwrite(value)
    return buffer.getvalue()


SEVERAL = {
    **{kind: saved(kind, RGB, OTHER) for kind in ("tiff", "webp", "png", "mpo")},
    **{f"joined {kind}": saved(kind, RGB) + saved(kind, OTHER) for kind in ("jpeg", "ppm")},
    "joined deep pgm": 2 * saved("ppm", DEEP[..., 0]),
    "bigtiff": tiff((RGB, {}), (OTHER, {}), bigtiff=True),
    "smaller page": tiff((RGB, {}), (OTHER[:40], {})),
    "after a thumbnail": tiff((RGB, {}), (RGB[::4, ::4], {"subfiletype": 1}), (OTHER, {})),
    "nested": tiff((RGB, {"subifds": 1}), (OTHER, {})),
    "imagej stack": tiff((np.stack([RGB[..., 0]] * 2), {"truncate": True}), imagej=True),
}


@pytest.mark.parametrize("name", SEVERAL)
def test_a_file_of_several_pictures_is_an_error(name):
    with pytest.raises(ImageError, match="several pictures"):
        decode_image(SEVERAL[name])


def test_a_tiff_cut_before_its_second_picture_is_an_error():
    data = tiff((RGB, {}), (OTHER, {}))
    with pytest.raises(ImageError, match="truncated"):
        decode_image(data[: tifffile.TiffFile(io.BytesIO(data)).pages[1].offset])


SMALL = [(RGB[::step, ::step], {"subfiletype": 1}) for step in (2, 4)]


@pytest.mark.parametrize(
    "pages",
    [[(RGB, {}), *SMALL], [SMALL[1], (RGB, {})], [(RGB, {"subifds": 2, "tile": (32, 32)}), *SMALL]],
    ids=["pyramid", "thumbnail first", "nested pyramid"],
)
def test_a_smaller_copy_in_a_tiff_is_no_second_picture(pages):
    assert np.array_equal(decode_image(tiff(*pages)), PART)


@pytest.mark.parametrize("extra", [RGB[::4, ::4], RGB[..., 0]], ids=["preview", "gain map"])
def test_a_preview_in_a_jpeg_is_no_second_picture(extra):
    assert np.array_equal(decode_image(saved("mpo", RGB, extra)), decode_image(saved("jpeg", RGB)))


UNSUPPORTED = {
    "float32": tiff((RGB.astype(np.float32) / 255, {"photometric": "rgb"})),
    "int16": tiff((RGB[..., 0].astype(np.int16), {})),
    "LZMA compression": tiff((RGB, {"compression": "lzma"})),
    "an unknown compression": with_tag(tiff((RGB, {})), "Compression", 40000),
    "4 bits": with_tag(tiff((RGB[..., 0], {})), "BitsPerSample", 4),
    "32-bit colours in separate planes": tiff((DEEP.transpose(2, 0, 1).astype(np.uint32), PLANES)),
    "3 channels that are not RGB": tiff((RGB, {"photometric": "minisblack", "planarconfig": 1})),
    "16-bit colours that are not RGB": tiff((np.dstack([DEEP, DEEP[..., 0]]), {"photometric": "separated"})),
    "GIF": saved("gif", RGB),
    "JPEG2000": saved("jpeg2000", RGB),
}


@pytest.mark.parametrize("reason", UNSUPPORTED)
def test_an_unsupported_file_is_called_so_with_the_reason(reason):
    with pytest.raises(ImageError, match=f"^unsupported format: .*{reason}"):
        decode_image(UNSUPPORTED[reason])


@pytest.mark.parametrize(
    "data", [saved("pdf", RGB), b"\0\0\0\x18ftypheic" + bytes(100), b"P"], ids=["pdf", "heic", "P"]
)
def test_any_other_file_gets_the_list_of_formats(data):
    with pytest.raises(ImageError, match=r"not an image in a supported format \(BMP, JPEG"):
        decode_image(data)


@pytest.mark.parametrize("name", ["LZMA compression", "float32", "32-bit colours in separate planes"])
def test_a_truncated_file_is_called_truncated_whatever_its_kind(name):
    with pytest.raises(ImageError, match="truncated"):
        decode_image(UNSUPPORTED[name][:-500])


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize(
    "how", [{}, {"tile": (32, 32)}, {"compression": "zlib", "predictor": True}, {"compression": "lzw"}]
)
def test_every_layout_of_a_tiff_that_is_read_gives_the_same_pixels(byteorder, how):
    for pixels in (RGB, DEEP - RGB[::-1] // 9):
        with_alpha = np.dstack([pixels, np.full_like(pixels[..., 0], np.iinfo(pixels.dtype).max)])
        for page in ((pixels, how), *((each.transpose(2, 0, 1), how | PLANES) for each in (pixels, with_alpha))):
            assert np.array_equal(decode_image(tiff(page, byteorder=byteorder)), pixels[..., ::-1])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_separate_planes_are_turned_as_their_interleaved_copy_is(orientation):
    how = {"extratags": [(274, "H", 1, orientation)]}
    assert np.array_equal(decode_image(tiff((DEEP.transpose(2, 0, 1), how | PLANES))), decode_image(tiff((DEEP, how))))


def test_damaged_planes_are_called_damaged():
    data = tiff((DEEP.transpose(2, 0, 1), PLANES | {"compression": "zlib"}))
    for damaged in (data[:-500], data[:-900] + bytes(900)):
        with pytest.raises(ImageError, match="damaged"):
            decode_image(damaged)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("prefix", [b"", b"Exif\0\0"])
def test_a_webp_is_turned_upright_however_its_exif_starts(orientation, prefix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    usual = saved("webp", RGB, exif=exif, lossless=True)
    start = usual.rindex(b"EXIF")
    chunk = prefix + usual[start + 8 :]
    body = usual[8:start] + b"EXIF" + len(chunk).to_bytes(4, "little") + chunk
    upright = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(usual))))[..., ::-1]
    assert np.array_equal(decode_image(b"RIFF" + len(body).to_bytes(4, "little") + body), upright)


@pytest.mark.parametrize("kind", ["jpeg", "png"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_jpeg_and_png_give_what_an_integrator_gets_from_opencv(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(kind, RGB, exif=exif)
    assert np.array_equal(decode_image(data), cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR))


def test_previews_and_bins_are_passed_over_and_unsupported_images_are_named(tmp_path, caplog):
    folders = ["@eaDir/1.png", "#recycle", "#snapshot", "@Recycle", ".@__thumb", "@Recently-Snapshot", "~snapshot"]
    folders += ["$RECYCLE.BIN/S-1-5", "$Recycle.Bin", "RECYCLER", "System Volume Information", "__MACOSX", ".Trashes"]
    folders += [".Trash-1000/files", "lost+found", "day/Thumbnails", "Network Trash Folder"]
    kept = ["#2/1.png", "@line3/1.png", "recycled/1.png", "thumbscrew/1.png"]
    for name in [*kept, *(f"{folder}/1.png" for folder in folders), "SYNOPHOTO_THUMB_M.jpg", "phone.HEIC"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert set(images_in(tmp_path)) == {tmp_path / name for name in kept}
    assert images_in(tmp_path / "#recycle") == [tmp_path / "#recycle/1.png"]
    assert "phone.HEIC" in caplog.text


RAW = {
    "bmp": saved("bmp", RGB),
    "padded grey bmp": saved("bmp", RGB[:, :125, 0]),
    "12-bit pgm": saved("ppm", RGB[..., 0].astype(np.uint16) * 16),
    "tiff": tiff((RGB, {})),
    "planes": tiff((DEEP.transpose(2, 0, 1), PLANES)),
}


@pytest.mark.parametrize("name", RAW)
@pytest.mark.parametrize("missing", [300, 10 * 384, 9000])
def test_an_uncompressed_file_that_has_its_length_but_not_its_end_is_unfinished(name, missing):
    assert decode_image(RAW[name]).any()
    with pytest.raises(ImageError, match="unfinished"):
        decode_image(RAW[name][:-missing] + bytes(missing))


BLACK = {
    "clipped background": cv2.subtract(PART, np.full_like(PART, 60)),
    "noise around black": cv2.subtract(PART, np.full_like(PART, 46)),
    "bars": np.pad(PART, ((10, 11), (0, 0), (0, 0))),
    "dark line": np.pad(PART, ((0, 1), (0, 0), (0, 0))),
    "turned": np.array(Image.fromarray(PART).rotate(5, expand=True)),
    "fading": (PART * np.linspace(1, -0.1, 96).clip(0)[:, None, None] ** 2).astype(np.uint8),
}


@pytest.mark.parametrize("name", BLACK)
def test_a_picture_that_really_ends_in_black_is_read(name):
    for kind, options in {"bmp": {}, "ppm": {}, "tiff": {}, "webp": {"lossless": True}}.items():
        assert np.array_equal(decode_image(saved(kind, BLACK[name], **options))[..., ::-1], BLACK[name])
