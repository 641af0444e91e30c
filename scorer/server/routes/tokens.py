"""The tokenizer, on the routes where vLLM has it and lm-evaluation-harness looks for it."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from scorer.api import Message, TokenId
from scorer.concurrency import off_loop
from scorer.errors import InvalidRequest
from scorer.server.endpoint import Endpoint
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


async def tokenize(service: Service, request: TokenizeRequest) -> Tokenized:
    """The token ids of a prompt or of messages, however long."""
    service.check_model(request.model)
    tokenizer, template = service.scorer.tokenizer, service.scorer.encoder.template

    def encode() -> Tokenized:
        if request.messages is not None and request.prompt is None:
            prompt = template.render(request.messages, request.chat_template_kwargs)
            ids = tokenizer.encode(prompt.text)
        elif request.prompt is not None and request.messages is None:
            ids = tokenizer.encode(tokenizer.activate(request.prompt))
            ids = tokenizer.with_bos(ids) if request.add_special_tokens else ids
        else:
            raise InvalidRequest("Send exactly one of `prompt` and `messages`.", param="prompt")
        shown = [tokenizer.show([token]) for token in ids] if request.return_token_strs else None
        return Tokenized(len(ids), service.engine.max_model_len, ids, shown)

    return await off_loop(len(msgspec.json.encode(request)), encode)


async def detokenize(service: Service, request: DetokenizeRequest) -> Detokenized:
    """The text of token ids, control tokens included."""
    service.check_model(request.model)
    service.scorer.encoder.check_token_ids(request.tokens, "tokens")
    backend = service.scorer.tokenizer.hf.backend_tokenizer
    texts = await off_loop(  # The batch call releases the GIL; the single one does not.
        len(request.tokens),
        lambda: backend.decode_batch([request.tokens], skip_special_tokens=False),
    )
    return Detokenized(texts[0])


async def tokenizer_info(service: Service) -> TokenizerInfo:
    """The tokenizer's special tokens and chat template."""
    hf = service.scorer.tokenizer.hf
    return TokenizerInfo(
        type(hf).__name__,
        hf.bos_token,
        hf.eos_token,
        hf.pad_token,
        hf.unk_token,
        hf.get_chat_template() if hf.chat_template else None,
        service.engine.max_model_len,
    )


ENDPOINTS = [
    Endpoint("/tokenize", tokenize, TokenizeRequest, Tokenized),
    Endpoint("/detokenize", detokenize, DetokenizeRequest, Detokenized),
    Endpoint("/tokenizer_info", tokenizer_info, reply=TokenizerInfo),
]
