"""An image file's size and pixels, as a person would see them."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from scorer.errors import InvalidRequest

# Pillow would also open PostScript, by running Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF")
PARAM = "messages"
_ORIENTATION = ExifTags.Base.Orientation
_SIDEWAYS = (5, 6, 7, 8)

warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # There is a limit of our own.


class Header(NamedTuple):
    """The sides are those of the upright image."""

    width: int
    height: int
    orientation: int


def read_header(data: bytes, max_pixels: int) -> Header:
    """Decodes nothing."""
    with _opened(data) as image:
        if (pixels := image.width * image.height) > max_pixels:
            raise _too_large(f"{pixels:,} pixels; the limit is {max_pixels:,}")
        # PNG's own method would decode the pixels, and Pillow turns a TIFF as it opens it.
        tag = None if image.format == "TIFF" else Image.Image.getexif(image).get(_ORIENTATION)
        width, height = image.size[::-1] if tag in _SIDEWAYS else image.size
        return Header(width, height, tag if isinstance(tag, int) else 1)


def upright_rgb(data: bytes, header: Header) -> Image.Image:
    """Of the first frame. What is transparent becomes white, as on a page."""
    with _opened(data) as image:
        image.load()
        if image.mode.startswith("I"):  # Converting would clip 16 bits, and not scale them.
            image = image.convert("I").point(lambda value: value / 257 + 0.5)
        if image.has_transparency_data:
            layer = image.convert("RGBA")
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), layer)
        image = image.convert("RGB")
        image.info.clear()  # Writing damaged metadata back would fail.
        image.getexif()[_ORIENTATION] = header.orientation
        ImageOps.exif_transpose(image, in_place=True)
        return image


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
