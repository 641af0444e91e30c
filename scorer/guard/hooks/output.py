"""A tool's output, in any shape of JSON: its text, and the same shape with less in it."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

from scorer.guard.redaction import redacted
from scorer.protocol.api import FlaggedSpan

WITHHELD = "[withheld by scorer]"

_MEDIA_TYPES = ("image", "audio", "pdf", "document", "input_image", "input_audio", "input_file")
_PAYLOADS = {"file", "source", "data", "image_url", "audio_url", "file_data"}
_MEDIA_KEYS = ("isImage", "inlineData", "fileData", "image_data")
_ENCODED = re.compile(r"(data:[\w/.+-]+;base64,)?[A-Za-z0-9+/]{64,}=*")
# Claude Code uses the original if a replacement fails the tool's schema. So field names stay, and
# the values of these fields, which are enumerations in its `sdk-tools.d.ts`.
_ENUMERATED = frozenset(
    "action cell_type cellType disabledReason folder_audience kind level media_type mediaType "
    "method mode notText old_cell_type outcome output_type rail rel role scope severity status "
    "taskType type unanswered verdict".split()
)
_WORD = re.compile(r"[\w./-]{0,24}", re.ASCII)
_SURROGATE = re.compile("[\ud800-\udfff]")

_Change = Callable[[str, str, bool], str]  # A string, what follows it, and whether it must stay.


def text_of(output: Any) -> str:
    """Every key and string, as `key: value` lines, without the data of images and the like."""
    pieces: list[str] = []

    def collect(text: str, ending: str, _stays: bool) -> str:
        pieces.append(text + ending)
        return text

    _map_texts(output, collect)
    return _SURROGATE.sub("\ufffd", "".join(pieces)).removesuffix("\n")


def without_spans(output: Any, spans: Sequence[FlaggedSpan]) -> Any:
    """The spans' offsets are into `text_of(output)`."""
    position, ends = 0, [span.end for span in spans]

    def cut(text: str, ending: str, stays: bool) -> str:
        nonlocal position
        start, position = position, position + len(text) + len(ending)
        if stays or not text:
            return text
        inside: list[FlaggedSpan] = []
        for span in spans[bisect_right(ends, start) :]:
            if span.start >= start + len(text):
                break
            inside.append(span)
        return redacted(text, ((max(s.start - start, 0), s.end - start) for s in inside))

    return _map_texts(output, cut)


def emptied(output: Any, key: str = "") -> Any:
    """The shape alone. A list keeps one item, to say that there was more."""
    if isinstance(output, str):
        return output if not output or _is_enumerated(key, output) else WITHHELD
    if isinstance(output, list):
        return [emptied(item, key) for item in output[:1] if not has_media(item)]
    if isinstance(output, dict):
        return {k: emptied(item, k) for k, item in output.items() if _WORD.fullmatch(k)}
    return False if key == "isImage" else output


def has_media(output: Any) -> bool:
    """An image, a PDF, audio or other binary data, which a model may read and the guard cannot."""
    if isinstance(output, dict):
        return _is_media(output) or any(map(has_media, output.values()))
    return isinstance(output, list) and any(map(has_media, output))


def _is_media(node: dict[str, Any]) -> bool:
    return (
        any(node.get(key) for key in _MEDIA_KEYS)
        or {"uri", "blob"} <= node.keys()  # An MCP resource.
        or (node.get("type") == "parts" and "file" in node)  # A PDF's pages, as images.
        or (node.get("type") in _MEDIA_TYPES and not _PAYLOADS.isdisjoint(node))
    )


def _is_enumerated(key: str, value: str) -> bool:
    return key in _ENUMERATED and bool(_WORD.fullmatch(value))


def _map_texts(value: Any, change: _Change, key: str = "", media: bool = False) -> Any:
    if isinstance(value, str):
        is_data = media and _ENCODED.fullmatch(value)
        return value if is_data else change(value, "\n", _is_enumerated(key, value))
    if isinstance(value, list):
        return [_map_texts(item, change, key, media) for item in value]
    if not isinstance(value, dict):
        return value
    media, mapped = media or _is_media(value), {}
    for name, item in value.items():
        new_name = change(
            name, ": " if isinstance(item, str) else ":\n", bool(_WORD.fullmatch(name))
        )
        mapped[new_name] = _map_texts(item, change, name, media)
    return mapped
