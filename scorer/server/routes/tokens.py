"""The tokenizer, on the routes where vLLM has it and lm-evaluation-harness looks for it."""

import functools
from collections import Counter
from typing import Any, Literal

import msgspec
from litestar import get
from msgspec import Struct

from scorer.admission.budget import current_budget
from scorer.admission.cost import Estimate
from scorer.protocol.api import TokenId
from scorer.protocol.messages import Message
from scorer.runtime.concurrency import run_in_thread
from scorer.server.handlers import Given, post
from scorer.server.service import Service
from scorer.text.images import plain_ids
from scorer.text.long_text import encode_in_parts

_ID_BYTES, _SPELLING_BYTES = 6, 8  # Of one token in a reply.


class TokenizeRequest(Struct, forbid_unknown_fields=True):
    """A `prompt` or `messages`, read as the other routes read them."""

    prompt: str | None = None
    messages: list[Message] | None = None
    model: str | None = None
    add_special_tokens: bool = True  # A prompt's BOS. For messages, the template decides.
    add_generation_prompt: Literal[True] = True
    return_token_strs: bool | None = False
    chat_template_kwargs: dict[str, Any] | None = None


class Tokenized(Struct):
    count: int
    max_model_len: int
    tokens: list[int]
    token_strs: list[str] | None


class DetokenizeRequest(Struct, forbid_unknown_fields=True):
    tokens: list[TokenId]
    model: str | None = None


class Detokenized(Struct):
    prompt: str


class TokenizerInfo(Struct):
    tokenizer_class: str
    bos_token: str | None
    eos_token: str | None
    pad_token: str | None
    unk_token: str | None
    chat_template: str | None
    model_max_length: int


@post("/tokenize")
async def tokenize(service: Given[Service], asked: Given[TokenizeRequest]) -> Tokenized:
    """The token ids of a prompt or of messages, however long."""
    model = service.model
    size = len(msgspec.json.encode(asked))
    variables = asked.chat_template_kwargs if asked.messages else None
    prompts = model.prompts.of_any_length()
    build = functools.partial(prompts.build, asked.prompt, asked.messages, variables)
    prompt = await run_in_thread(build, characters=size)
    text = prompt.text
    bytes_each = _ID_BYTES + (_SPELLING_BYTES if asked.return_token_strs else 0)
    await model.admit(lambda estimate: estimate.add_listed([(text, 1)], bytes_each))

    def encode() -> Tokenized:
        ids: list[int] = []
        known: dict[int, int] = {}  # One object for each id, however often it occurs.
        for part in encode_in_parts(model.tokenizer, text):
            current_budget().spent.add(reply_bytes=len(part) * bytes_each)
            ids += map(known.setdefault, part, part)
        if prompt.images:
            added = sum(len(image.shape.tokens) for image in prompt.images)
            current_budget().spent.add(reply_bytes=added * bytes_each)
            ids = plain_ids(prompts.as_context(prompt, ids))
        if asked.prompt is not None and asked.add_special_tokens:
            ids = model.tokenizer.with_bos(ids)
        show = functools.cache(lambda token: model.tokenizer.show([token]))
        shown = [show(token) for token in ids] if asked.return_token_strs else None
        return Tokenized(len(ids), model.max_tokens, ids, shown)

    return await run_in_thread(encode, characters=len(text))


@post("/detokenize")
async def detokenize(service: Given[Service], asked: Given[DetokenizeRequest]) -> Detokenized:
    """The text of token ids, control tokens included."""
    model, ids = service.model, asked.tokens

    def count(estimate: Estimate) -> None:
        model.prompts.check_token_ids(ids, "tokens")
        for token, times in Counter(token for token in ids).items():  # Lets go of the GIL.
            estimate.add_quoted([(model.tokenizer.show([token]), times)])

    await model.admit(count)
    return Detokenized(await run_in_thread(lambda: model.tokenizer.decode(ids), tokens=len(ids)))


@get("/tokenizer_info")
async def tokenizer_info(service: Given[Service]) -> TokenizerInfo:
    """The tokenizer's special tokens and chat template."""
    hf = service.model.tokenizer.hf
    return TokenizerInfo(
        type(hf).__name__,
        hf.bos_token,
        hf.eos_token,
        hf.pad_token,
        hf.unk_token,
        hf.get_chat_template() if hf.chat_template else None,
        service.model.max_tokens,
    )
