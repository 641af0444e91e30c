"""A text as a probe reads it: normalized, encoded, and cut into windows behind an opening."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scorer.errors import InvalidRequest
from scorer.guard.normalize import Normalized, normalize_text
from scorer.model import Model
from scorer.protocol.messages import Message
from scorer.text.tokenizer import Tokenizer

WINDOW_TOKENS = 640
OVERLAP_TOKENS = 64  # Read again, so that a window's first tokens have a context.
_BLOCK_CHARS = 2**15  # An encoding takes hundreds of bytes a token, so a text goes in blocks.

_SYSTEM = "You are a helpful assistant."
_HEADING = "Text received:\n"
_PLACE = "TEXT-GOES-HERE"


@dataclass(frozen=True)
class TokenizedText:
    normalized: Normalized
    ids: NDArray[np.int32]
    starts: NDArray[np.int32]  # In the normalized text. One more than `ids`: the last is its end.

    def origin(self, token: int) -> int:
        """Where the token starts in the text as it was sent."""
        return self.normalized.origin(int(self.starts[token]) if token else 0)


def tokenized(tokenizer: Tokenizer, original: str) -> TokenizedText:
    normalized = normalize_text(original, escapes=True)
    text, position = normalized.text, 0
    ids, starts = [np.empty(0, np.int32)], []
    while position < len(text):
        end = position + _BLOCK_CHARS
        if end < len(text):
            end = max(text.rfind(" ", end - 256, end), 0) or end
        block_ids, block_starts = tokenizer.encode_with_starts(text[position:end])
        ids.append(np.array(block_ids, np.int32))
        starts.append(np.array(block_starts, np.int32) + position)
        position = end
    starts.append(np.array([len(text)], np.int32))
    return TokenizedText(normalized, np.concatenate(ids), np.concatenate(starts))


def window_room(model: Model, opening_tokens: int) -> int:
    """How many of a text's tokens fit in one window."""
    hidden = model.engine.info.hidden
    room = min(WINDOW_TOKENS, (hidden.max_tokens if hidden else 0) - opening_tokens - 1)
    if room < 2 * OVERLAP_TOKENS:
        raise InvalidRequest(
            "The guard's probe needs the hidden states of "
            f"{opening_tokens + 2 * OVERLAP_TOKENS + 1} tokens at once, which this engine cannot "
            "read. Serve the model on the tree pass, with a context that long.",
            code="no_hidden_states",
        )
    return room


def token_windows(count: int, room: int) -> list[range]:
    step = room - OVERLAP_TOKENS
    starts = range(0, max(count - OVERLAP_TOKENS, 1), step) if count else ()
    return [range(start, min(start + room, count)) for start in starts]


def opening_for(model: Model) -> str:
    """The start of a user's turn. A short system message displaces a template's long one."""
    turns = [Message("system", _SYSTEM), Message("user", _HEADING + _PLACE)]
    for messages in (turns, turns[1:]):
        try:
            rendered = model.prompts.chat(messages).text
        except InvalidRequest:  # It has no template, or one that takes no system message.
            continue
        ids = model.tokenizer.encode(rendered.partition(_PLACE)[0])
        return model.tokenizer.decode(ids)
    return model.tokenizer.decode(model.tokenizer.with_bos(model.tokenizer.encode(_HEADING)))
