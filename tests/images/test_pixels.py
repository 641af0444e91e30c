"""Image files as phones and scanners write them."""

import base64
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from scorer import image_url
from scorer.errors import InvalidRequest
from scorer.text.pixels import read_header, upright_rgb
from tests.support.images import picture, saved_as

PICTURE = picture(0)


def seen(data):
    header = read_header(data, 10**6)
    image = upright_rgb(data, header)
    assert (image.mode, image.size) == ("RGB", (header.width, header.height))
    return np.asarray(image, float)


def declaring(width, height):
    """A PNG of a few bytes."""
    data = saved_as(Image.new("1", (1, 1)))
    chunk = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_photo_is_upright(format, orientation):
    stored = PICTURE.copy()
    stored.getexif()[274] = orientation
    data = saved_as(PICTURE, format, exif=stored.getexif().tobytes(), quality=98)
    assert np.abs(seen(data) - np.asarray(ImageOps.exif_transpose(stored))).mean() < 4


def test_cmyk_and_16_bits_keep_their_colours():
    cmyk = saved_as(PICTURE.convert("CMYK"), "JPEG", quality=98)
    assert np.abs(seen(cmyk) - np.asarray(PICTURE)).mean() < 3
    grey = np.asarray(PICTURE.convert("L"))
    for format in ("PNG", "TIFF"):
        deep = saved_as(Image.fromarray(grey.astype(np.uint16) * 257), format)
        assert (seen(deep) == grey[..., None]).all()


def test_floats_are_scaled_and_damaged_metadata_is_passed_over():
    ramp = Image.fromarray(np.array([[0, 0.2, 1]], np.float32))
    assert seen(saved_as(ramp, "TIFF"))[0, :, 0].tolist() == [0, 51, 255]
    deep = Image.fromarray(np.array([[10, 2570]], np.uint16))
    assert seen(saved_as(deep, transparency=10))[0, :, 0].tolist() == [255, 10]
    assert (seen(saved_as(PICTURE, exif=b"Exif\0\0nonsense")) == np.asarray(PICTURE)).all()


@pytest.mark.parametrize("mode", ["RGB", "CMYK", "YCbCr", "F"])
def test_the_client_sends_an_image_of_any_mode(mode):
    sent = base64.b64decode(image_url(PICTURE.convert(mode)).partition(",")[2])
    assert np.corrcoef(seen(sent).mean(2).ravel(), np.ravel(PICTURE.convert("L")))[0, 1] > 0.8


@pytest.mark.parametrize(("mode", "format"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "GIF")])
def test_what_is_transparent_is_white(mode, format):
    image = Image.new(mode, (4, 4))
    image.putpixel((0, 0), (0, 0, 0, 255)[-len(mode) :])
    pixels = seen(saved_as(image, format))
    assert pixels[0, 0].max() == 0 and pixels[1:].min() == 255


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "none of the formats"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "none of the formats"),
        (saved_as(PICTURE)[:200], "is damaged"),
        (declaring(2000, 2000), "has 4,000,000 pixels; the limit is 1,000,000"),
        (declaring(40_000, 25_000), "--max-image-pixels"),
        (saved_as(PICTURE) + b"iCCP" * 33, "packed chunks"),
    ],
    ids=["empty", "PostScript", "cut short", "large", "a billion pixels", "metadata"],
)
def test_a_bad_file_is_named(data, said):
    with pytest.raises(InvalidRequest, match=said):
        seen(data)
