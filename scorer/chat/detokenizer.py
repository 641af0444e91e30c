"""Generated tokens as text that ends at a stop string."""

import codecs
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import AnyStr

from scorer.engine.interface import Token


@dataclass(frozen=True)
class Written:
    token: Token
    bytes: bytes  # The token's own, less any that a stop string cut off.
    text: str  # The characters that these bytes complete.


class Detokenizer:
    """Tokens wait here while they might begin a stop string, so that none is sent and then cut."""

    def __init__(self, stops: Iterable[str] = ()) -> None:
        self.stopped = False
        self._stops = [stop.encode() for stop in stops]
        self._waiting: deque[tuple[Token, bytes]] = deque()
        self._bytes = b""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, token: Token, data: bytes) -> None:
        self._waiting.append((token, data))
        self._bytes += data
        if found := [at for stop in self._stops if (at := self._bytes.find(stop)) >= 0]:
            self._bytes = self._bytes[: min(found)]
            self.stopped = True

    def take(self, last: bool) -> list[Written]:
        """The tokens whose text is now certain: all of them, if no more will come."""
        certain = len(self._bytes) - unfinished_length(self._bytes, self._stops)
        taken, start = [], 0
        while self._waiting and (last or start + len(self._waiting[0][1]) <= certain):
            token, data = self._waiting.popleft()
            kept = self._bytes[start : start + len(data)]
            start += len(data)
            text = self._decoder.decode(kept, final=last and not self._waiting)
            taken.append(Written(token, kept, text))
        self._bytes = self._bytes[start:]
        return taken


def unfinished_length(text: AnyStr, markers: list[AnyStr]) -> int:
    """The length of the longest end of `text` with which one of the markers begins."""
    longest = min(len(text), max(map(len, markers), default=0))
    for length in range(longest, 0, -1):
        if any(marker.startswith(text[-length:]) for marker in markers):
            return length
    return 0
