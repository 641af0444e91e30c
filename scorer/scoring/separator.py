"""The separator that joins candidates to a prompt."""

import re
import unicodedata
from collections.abc import Collection

from scorer.protocol.api import ScoreRequest
from scorer.protocol.messages import Message

_UNSPACED_SCRIPT = re.compile(
    "["
    "\u0e00-\u0fff"  # Thai, Lao, Tibetan
    "\u1000-\u109f\ua9e0-\ua9ff\uaa60-\uaadf"  # Myanmar, Tai Viet
    "\u1780-\u17ff\u1950-\u19ff\u1a20-\u1aaf"  # Khmer, Tai scripts
    "\u1b00-\u1b7f\ua980-\ua9df\ua000-\ua4cf"  # Balinese, Javanese, Yi
    "\u2e80-\u312f\u3190-\u31ff\u3300-\u9fff"  # CJK punctuation, kana, Bopomofo, Han
    "\uf900-\ufaff\ufe30-\ufe4f\uff00-\uff9f"  # Compatibility and full-width forms
    "\U0001b000-\U0001b16f\U00020000-\U0003ffff"  # Rarer kana and Han
    "]"
)


def separators(request: ScoreRequest, ending: str, spellings: Collection[str]) -> list[str]:
    """The joins to read: two, if neither the request nor the text settles it."""
    if request.separator is not None:
        return [request.separator]
    if (settled := automatic_separator(ending, spellings)) is not None:
        return [settled]
    return ["", " "] if request.fallback_separator is None else [request.fallback_separator]


def continued_text(prompt: str | None, messages: list[Message] | None) -> str:
    """What the candidates go on from. It is empty at the start of a turn."""
    if not messages or messages[-1].role != "assistant":
        return prompt or ""
    content = messages[-1].content or ""
    return content if isinstance(content, str) else content[-1].text or ""


def automatic_separator(ending: str, spellings: Collection[str]) -> str | None:
    """What goes between the prompt and every candidate, or None if the text does not settle it."""
    last = ending[-1:]
    spaced = [spelling[0].isspace() for spelling in spellings]
    if not last or last.isspace() or _UNSPACED_SCRIPT.match(last) or all(spaced):
        return ""
    before = ending[-2:-1]
    ends_a_word = (
        _is_letter(last) or last in "?!" or (last == ":" and (_is_letter(before) or before == ")"))
    )
    if ends_a_word and not any(spaced) and not any(s[0] in ".,:;?!" for s in spellings):
        return " "
    return None


def _is_letter(character: str) -> bool:
    return bool(character) and unicodedata.category(character)[0] in "LM"
