"""Exact or refused: what an upstream must show before it is trusted, and after each restart."""

import math

from scorer.engine.interface import Query
from scorer.engine.trie import Trie
from scorer.engine.upstream.dialect import Dialect
from scorer.engine.upstream.link import unusable
from scorer.errors import quoted
from scorer.text.tokenizer import Tokenizer

_TEXTS = (
    "The quick brown fox doesn't jump, and they'll say so.",
    "In 2024, 1234567 items cost $3.14 each.\nWhy?",
    "Größe, déjà vu, Привет, 東京タワー, 한국어, مرحبا 🙂",
    "I'M SURE:\n\n1. first\n2. second,  42 more",
    "def parseHTTPReply(x_1):\n    return x_1['key'] + \"/a/b\";\r\n\tpass  # done!!!\n\n\nEnd",
)
_SPREAD = 64
_PROMPT = "The capital of France is"
_ANSWERS = " Paris known for wine, not 7 purple submarines"
_RAW_GAP = 1.0  # Rounding in bfloat16 stays under this, and a bias of 50 does not.
_SAME_MODEL_GAP = 0.1


async def other_split(server: Dialect, tokenizer: Tokenizer) -> str | None:
    """A server may split text wrongly with the right vocabulary, as vLLM's does for SmolLM2."""
    for text in _TEXTS:
        if await server.tokenize(text) != tokenizer.encode(text):
            return f"they split {quoted(text, 40)} differently"
    return None


async def disagreement(server: Dialect, tokenizer: Tokenizer, vocab_size: int) -> str | None:
    """How the tokenizer's vocabulary differs from the server's, if it does."""
    for text in _TEXTS:
        if not _same(*map(tokenizer.show, (await server.tokenize(text), tokenizer.encode(text)))):
            return f"the server's ids for {quoted(text, 40)} spell another text"
    words = range(0, min(vocab_size, len(tokenizer.hf)), max(vocab_size // _SPREAD, 1))
    ids = [token for token in words if tokenizer.token_bytes(token).strip().isalpha()]
    ids += [
        token
        for spelling, token in tokenizer.control_ids.items()
        if spelling in tokenizer.template_source or token in (tokenizer.bos_id, tokenizer.eos_id)
    ]
    if max(ids, default=0) >= vocab_size:
        return f"the server has no token id {max(ids)}"
    if not _same(await server.detokenize(ids), tokenizer.show(ids)):
        return "they spell the same token ids differently"
    return None


def _same(first: str, second: str) -> bool:
    """Decoders differ in the spaces that they put around tokens."""
    return "".join(first.split()) == "".join(second.split())


async def sample_logprobs(server: Dialect, tokenizer: Tokenizer) -> list[float]:
    """Some logprobs, likely and not, which are shown to be raw."""
    context = tokenizer.with_bos(tokenizer.encode(_PROMPT))
    ids = list(dict.fromkeys(tokenizer.encode(_ANSWERS)))
    result = await server.read(Query(context, Trie([]), extra_ids=ids))
    values = [result.logprobs[0][token] for token in ids]
    best = result.best[0][1]
    are_logprobs = -math.log(2 * len(tokenizer.hf)) < best <= 0 and max(values) <= 0
    if (
        not are_logprobs
        or sum(map(math.exp, values)) > 1.05
        or any(
            abs(value - values[0]) > _RAW_GAP
            for value in await server.read_another_way(context, ids[0])
        )
    ):
        raise unusable(
            "does not give the model's raw logprobs. For vLLM, --logprobs-mode must be raw_logprobs"
        )
    return values


def alike(first: list[float], second: list[float]) -> bool:
    gaps = [abs(a - b) for a, b in zip(first, second, strict=True)]
    return sum(gaps) / len(gaps) <= _SAME_MODEL_GAP
