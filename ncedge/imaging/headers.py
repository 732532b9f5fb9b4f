"""What an image file says about itself, and whether it can be judged. No pixel is decoded here."""

import io
import logging
import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from imagecodecs import tiff_check
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TiffFile, TiffPage

from ncedge.errors import ImageError

MAX_PIXELS = 100_000_000
TOO_LARGE = f"the image has more than {MAX_PIXELS // 1_000_000} megapixels"
DAMAGED = "the file is truncated or damaged"

_FORMATS = ("BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_MOST_PREVIEWS = 32
_NEXT_PPM = re.compile(rb"\s*P[1-6]\s")  # a PPM or PGM file may go on with another after its last pixel
_COMPRESSIONS = re.compile(r"NONE|LZW|(ADOBE_)?DEFLATE|PACKBITS|O?JPEG|CCITT.*")
_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)

logging.getLogger("tifffile").addFilter(lambda _: False)  # its complaints come back as one error


@dataclass(frozen=True)
class Header:
    kind: str  # one of _FORMATS
    size: tuple[int, int]  # width, height
    page: int = 0  # where the picture lies among the file's thumbnails
    orientation: int | None = None  # the EXIF value, where the decoder cannot be trusted to find it
    planes: bool = False  # 16-bit RGB in separate planes, which OpenCV scrambles
    failure: str = DAMAGED  # what it means if the decoder gives up
    raster: tuple[int, int, int] | None = None  # of uncompressed pixels: their start, length and row length in bytes


def read_header(data: bytes) -> Header:
    """Raises `ImageError` unless the file holds one picture, of a supported format and size."""
    if not data:
        raise ImageError("the file is empty")
    try:
        header = _tiff_header(data) if tiff_check(data) else _other_header(data)
    except UnidentifiedImageError:
        raise ImageError(f"the file is damaged or not an image in a supported format ({', '.join(_FORMATS)})") from None
    except ImageError:
        raise
    except Image.DecompressionBombError:
        raise ImageError(TOO_LARGE) from None
    except Exception as error:  # a parser may fail in any way on damaged bytes
        raise ImageError(DAMAGED) from error
    if header.size[0] * header.size[1] > MAX_PIXELS:
        raise ImageError(TOO_LARGE)
    return header


def _several() -> ImageError:
    return ImageError("the file holds several pictures; save each as a file of its own")


def _other_header(data: bytes) -> Header:
    image = Image.open(io.BytesIO(data))
    if (kind := "JPEG" if image.format == "MPO" else str(image.format)) not in _FORMATS:
        raise ImageError(f"unsupported format: {kind}; use {', '.join(_FORMATS)}")
    raster = _raster(data, image)
    if kind == "JPEG":
        if data.rfind(b"\xff\xd8\xff") > 0 and _holds_second_jpeg(data, image):
            raise _several()
    elif getattr(image, "n_frames", 1) > 1 or (raster and _NEXT_PPM.match(data, raster[0] + raster[1])):
        raise _several()
    if kind != "WEBP":
        return Header(kind, image.size, raster=raster)
    exif = Image.Exif()
    with suppress(SyntaxError, struct.error):  # the picture is of use without it
        exif.load(image.info.get("exif", b""))
    return Header(kind, image.size, orientation=exif.get(ExifTags.Base.Orientation))


def _holds_second_jpeg(data: bytes, first: Image.Image) -> bool:
    """Previews and phones' gain maps follow the picture as JPEG files too, but are smaller or grey."""
    from av import CodecContext

    parser = CodecContext.create("mjpeg", "r")
    for packet in (parser.parse(data) + parser.parse(None))[1:]:
        with suppress(OSError, ValueError):  # other data that was appended
            other = Image.open(io.BytesIO(bytes(packet)), formats=["JPEG"])
            if other.mode == first.mode and other.width * other.height >= first.width * first.height:
                return True
    return False


def _raster(data: bytes, image: ImageFile.ImageFile) -> tuple[int, int, int] | None:
    if image.format == "BMP" and image.tile[0][0] == "raw":
        row = image.tile[0][3][1]  # type: ignore[index]
    elif data.startswith((b"P5", b"P6")):
        deep = int(data[: image.tile[0][2]].split()[-1]) > 255
        row = image.width * len(image.getbands()) * (1 + deep)
    else:
        return None
    return image.tile[0][2], int(row) * image.height, int(row)


def _tiff_header(data: bytes) -> Header:
    with TiffFile(io.BytesIO(data)) as file:
        pages = [page.aspage() for page in islice(file.pages, _MOST_PREVIEWS + 1)]
        nested = [each.aspage() for page in pages for each in islice(page.pages or (), _MOST_PREVIEWS)]
        pictures = [page for page in pages + nested if not (page.is_reduced or page.is_mask)] or pages
        page, stacked = pictures[0], (file.imagej_metadata or {}).get("images", 1)
        if len(pictures) > 1 or len(pages) > _MOST_PREVIEWS or page.imagedepth > 1 or stacked > 1:
            raise _several()
        link = file.pages.next_page_offset or 0  # of the last page that is there; 0 unless a further one is missing
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if any(data[link : link + file.tiff.offsetsize]) or max(ends) > len(data):
            raise ImageError(DAMAGED)
        orientation = page.tags.valueof("Orientation")
    if misread := "a picture nested under its thumbnail" if page in nested else _misread(page):
        raise ImageError(_unsupported(misread))
    rare = _rare(page)
    size, raster = (page.imagewidth, page.imagelength), None
    if page.is_contiguous:
        raster = page.dataoffsets[0], sum(page.databytecounts), page.nbytes // (page.imagelength * page.shaped[0])
    if _has_deep_planes(page):
        return Header("TIFF", size, pages.index(page), orientation, planes=True, raster=raster)
    return Header("TIFF", size, pages.index(page), failure=_unsupported(rare) if rare else DAMAGED, raster=raster)


def _has_deep_planes(page: TiffPage) -> bool:
    return page.bitspersample > 8 and page.samplesperpixel > 1 and page.planarconfig == PLANARCONFIG.SEPARATE


def _misread(page: TiffPage) -> str | None:
    """What the decoder may turn into wrong pixels without complaint."""
    compression = page.compression.name if isinstance(page.compression, COMPRESSION) else "an unknown"
    if not _COMPRESSIONS.fullmatch(compression):
        return f"{compression} compression"
    if page.samplesperpixel > 4:
        return f"{page.samplesperpixel} channels"
    if page.photometric in _GREY and page.samplesperpixel > (1 if page.bitspersample > 8 else 2):
        return f"{page.samplesperpixel} channels that are not RGB"
    if _has_deep_planes(page) and page.bitspersample != 16:
        return f"{page.bitspersample}-bit colours in separate planes"
    if page.bitspersample > 8 and page.photometric not in (*_GREY, PHOTOMETRIC.RGB):
        return f"{page.bitspersample}-bit colours that are not RGB"
    return None


def _rare(page: TiffPage) -> str | None:
    """What the decoder reads only in some forms."""
    if page.bitspersample not in (8, 16):
        return f"{page.bitspersample} bits a sample"
    return None if page.photometric in (*_GREY, PHOTOMETRIC.RGB) else "colours that are not RGB"


def _unsupported(feature: str) -> str:
    return f"unsupported format: TIFF with {feature}; save it as PNG, or as a plain 8- or 16-bit TIFF"
