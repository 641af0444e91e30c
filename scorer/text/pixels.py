"""An image file's size and pixels, as a person would see them."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from scorer.errors import InvalidRequest

# Pillow would also open PostScript, by running Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
PARAM = "messages"
_ORIENTATION = ExifTags.Base.Orientation
_PACKED_CHUNKS, _MOST_PACKED = (b"iCCP", b"zTXt", b"iTXt"), 32
_SIDEWAYS = (5, 6, 7, 8)

warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # There is a limit of our own.


class Header(NamedTuple):
    """The sides are those of the upright image."""

    width: int
    height: int
    orientation: int


def read_header(data: bytes, max_pixels: int) -> Header:
    """Decodes nothing."""
    # Pillow unpacks these as it opens a PNG, to a megabyte each.
    if data.startswith(b"\x89PNG") and sum(map(data.count, _PACKED_CHUNKS)) > _MOST_PACKED:
        raise invalid_image(f"has over {_MOST_PACKED} packed chunks of metadata")
    with _opened(data) as image:
        if (pixels := image.width * image.height) > max_pixels:
            raise _too_large(f"{pixels:,} pixels; the limit is {max_pixels:,}")
        tag = None
        with suppress(Exception):  # Damaged metadata does not spoil the picture.
            # PNG's own method would decode the pixels, and Pillow turns a TIFF as it opens it.
            tag = None if image.format == "TIFF" else Image.Image.getexif(image).get(_ORIENTATION)
        width, height = image.size[::-1] if tag in _SIDEWAYS else image.size
        return Header(width, height, tag if isinstance(tag, int) else 1)


def upright_rgb(data: bytes, header: Header) -> Image.Image:
    """Of the first frame. What is transparent becomes white, as on a page."""
    with _opened(data) as image:
        image.load()
        if image.mode.startswith(("I", "F")):
            image = _in_8_bits(image)
        if image.has_transparency_data:
            layer = image.convert("RGBA")
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), layer)
        image = image.convert("RGB")
        image.info.clear()  # Writing damaged metadata back would fail.
        image.getexif()[_ORIENTATION] = header.orientation
        ImageOps.exif_transpose(image, in_place=True)
        return image


def _in_8_bits(image: Image.Image) -> Image.Image:
    """Converting would clip its values. Only 16 bits have an agreed white."""
    values = np.asarray(image)
    low, high = (0, 65535) if image.mode.startswith("I;16") else (values.min(), values.max())
    grey = (values.astype(np.float32) - low) * (255 / (float(high) - float(low) or 1))
    grey[values == image.info.get("transparency", np.nan)] = 255
    return Image.fromarray(np.nan_to_num(grey.round(), copy=False).astype(np.uint8))


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    try:
        yield Image.open(io.BytesIO(data), formats=FORMATS)
    except InvalidRequest:
        raise
    except Image.DecompressionBombError:
        raise _too_large("far more pixels than the limit") from None
    except UnidentifiedImageError:
        raise invalid_image(f"is in none of the formats {', '.join(FORMATS)}") from None
    except Exception as error:  # Each decoder has errors of its own.
        raise invalid_image(f"is damaged: {str(error)[:200]}") from None


def invalid_image(problem: str, code: str = "invalid_image") -> InvalidRequest:
    return InvalidRequest(f"The image in `{PARAM}` {problem}.", param=PARAM, code=code)


def _too_large(excess: str) -> InvalidRequest:
    problem = f"has {excess} (--max-image-pixels). Make it smaller"
    return invalid_image(problem, "image_too_large")
