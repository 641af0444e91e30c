"""The tokenizer, on the routes where vLLM has it and lm-evaluation-harness looks for it."""

from typing import Any, Literal

import msgspec
from litestar import get
from msgspec import Struct

from scorer.api import Message, TokenId
from scorer.concurrency import off_loop
from scorer.errors import InvalidRequest
from scorer.server.handlers import Given, post
from scorer.server.service import Service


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
    service.model.check_name(asked.model)
    tokenizer, template = service.model.tokenizer, service.model.template

    def encode() -> Tokenized:
        if asked.messages is not None and asked.prompt is None:
            prompt = template.render(asked.messages, asked.chat_template_kwargs)
            ids = tokenizer.encode(prompt.text)
        elif asked.prompt is not None and asked.messages is None:
            ids = tokenizer.encode(tokenizer.activate(asked.prompt))
            ids = tokenizer.with_bos(ids) if asked.add_special_tokens else ids
        else:
            raise InvalidRequest("Send exactly one of `prompt` and `messages`.", param="prompt")
        shown = [tokenizer.show([token]) for token in ids] if asked.return_token_strs else None
        return Tokenized(len(ids), service.model.max_tokens, ids, shown)

    return await off_loop(encode, characters=len(msgspec.json.encode(asked)))


@post("/detokenize")
async def detokenize(service: Given[Service], asked: Given[DetokenizeRequest]) -> Detokenized:
    """The text of token ids, control tokens included."""
    service.model.check_name(asked.model)
    service.model.check_token_ids(asked.tokens, "tokens")
    tokenizer = service.model.tokenizer
    return Detokenized(
        await off_loop(lambda: tokenizer.decode(asked.tokens), tokens=len(asked.tokens))
    )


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
