"""A request's images, and their place among a prompt's tokens."""

import base64
import hashlib
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import NamedTuple, Protocol, Self
from weakref import WeakKeyDictionary

from scorer.errors import InvalidRequest
from scorer.protocol.messages import ImageUrl
from scorer.runtime.cache_scope import cache_salt
from scorer.runtime.trace import Trace, current_trace
from scorer.text.pixels import PARAM, Header, invalid_image, read_header

TILE_PIXELS = 512 * 512
_DATA_URL = re.compile(r"data:[^,]{0,200};base64,", re.I)


class ImageShape(NamedTuple):
    tokens: list[int]  # They take the place of the one `placeholder` that the template writes.
    placeholder: int  # Among `tokens`, it stands for one of the encoder's embeddings.
    tiles: int  # The encoder's work.
    grid: tuple[int, int] | None = None  # Rows and columns, if tokens have positions on both.


class Vision(Protocol):
    def shape(self, width: int, height: int, is_low: bool) -> ImageShape:
        """Raises ValueError, with what follows "The image", if the model cannot take it."""


@dataclass(frozen=True)
class Image:
    """Not decoded yet: a second question about it needs no pixels."""

    serial: int  # The same only for the same bytes and detail, under the same cache salt.
    data: bytes = field(repr=False, compare=False)
    header: Header
    is_low: bool
    shape: ImageShape = field(compare=False)


class ImageStart(int):
    """Stands in a prompt for an image's first token. Two images of one size have the same tokens,
    so its value is minus the image's serial. Then no cache of prefixes can confuse them."""

    image: Image

    def __new__(cls, image: Image) -> Self:
        start = super().__new__(cls, -image.serial)
        start.image = image
        return start


def images_in(ids: Sequence[int]) -> list[tuple[int, Image]]:
    """With the place of each one's first token."""
    if min(ids, default=0) >= 0:
        return []
    return [(at, token.image) for at, token in enumerate(ids) if isinstance(token, ImageStart)]


def plain_ids(ids: Sequence[int]) -> list[int]:
    return [each.image.shape.tokens[0] if isinstance(each, ImageStart) else each for each in ids]


def expanded(ids: list[int], images: Sequence[Image]) -> list[int]:
    """With each image's tokens in the place of its placeholder."""
    placeholder, waiting = images[0].shape.placeholder, iter(images)
    if ids.count(placeholder) != len(images):
        raise InvalidRequest(
            "This model's chat template would leave out an image. Put it in a user message.",
            param="messages",
        )
    whole: list[int] = []
    for token in ids:
        if token == placeholder:
            image = next(waiting)
            whole += [ImageStart(image), *image.shape.tokens[1:]]
        else:
            whole.append(token)
    return whole


class ImageReader:
    """`vision` is the reason, for a service that cannot see."""

    def __init__(self, vision: Vision | str, max_pixels: int) -> None:
        self._vision, self._max_pixels = vision, max_pixels
        serials = itertools.count(1)
        self._serial = lru_cache(2**14)(lambda *_: next(serials))
        # A request reads an image for its cost, and again for each of its questions.
        self._by_request: WeakKeyDictionary[Trace, Callable[..., tuple[Image, bytes]]] = (
            WeakKeyDictionary()
        )

    def read(self, given: ImageUrl, param: str) -> Image:
        read = self._by_request.setdefault(current_trace(), cache(self._read))
        try:
            image, digest = read(given.url, given.detail == "low")
        except InvalidRequest as error:
            message = error.message.replace(f"`{PARAM}`", f"`{param}`")
            raise InvalidRequest(message, param=param, code=error.code) from None
        return replace(image, serial=self._serial(digest, image.is_low, cache_salt()))

    def _read(self, url: str, is_low: bool) -> tuple[Image, bytes]:
        """Without its serial, but with its digest."""
        if isinstance(self._vision, str):
            message = f"`{PARAM}` has an image, but {self._vision}."
            raise InvalidRequest(message, param=PARAM, code="unsupported_content")
        if not (opening := _DATA_URL.match(url)):
            problem = (
                "is not a URL like data:image/png;base64,... The service fetches no URL and opens "
                "no file, so send the image's own bytes"
            )
            raise invalid_image(problem)
        try:
            data = base64.b64decode(url[opening.end() :] + "==", altchars=b"-_")
        except ValueError:
            raise invalid_image("is not valid base64") from None
        header = read_header(data, self._max_pixels)
        try:
            shape = self._vision.shape(header.width, header.height, is_low)
        except ValueError as error:
            raise invalid_image(str(error)) from None
        return Image(0, data, header, is_low, shape), hashlib.sha256(data).digest()
