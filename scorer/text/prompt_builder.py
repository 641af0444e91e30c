"""From a request's `prompt` or `messages` to token ids. Every route builds its prompts here."""

import copy
import sys
from typing import Any, Self

from scorer.errors import InvalidRequest, TooLong
from scorer.protocol.api import Message
from scorer.text.template import ChatTemplate, Prompt, message_text
from scorer.text.tokenizer import Tokenizer


class PromptBuilder:
    def __init__(self, tokenizer: Tokenizer, max_tokens: int, vocab_size: int) -> None:
        self.template = ChatTemplate(tokenizer)
        self._tokenizer, self._max_tokens, self._vocab_size = tokenizer, max_tokens, vocab_size

    def of_any_length(self) -> Self:
        """For text that the model never reads."""
        unlimited = copy.copy(self)
        unlimited._max_tokens = sys.maxsize
        return unlimited

    def build(
        self, text: str | None, messages: list[Message] | None, variables: dict[str, Any] | None
    ) -> Prompt:
        if messages is not None and text is None:
            return self.chat(messages, variables)
        if text is None or messages is not None:
            raise InvalidRequest("Send exactly one of `prompt` and `messages`.", param="prompt")
        if variables:
            raise InvalidRequest(
                "`chat_template_kwargs` has no meaning with a raw `prompt`.",
                param="chat_template_kwargs",
            )
        return self.raw(text)

    def raw(self, *parts: str) -> Prompt:
        """The parts alternate between the prompt's own text, whose control tokens are live, and
        values that were filled in, which stay plain text."""
        live = (part if i % 2 else self._tokenizer.activate(part) for i, part in enumerate(parts))
        return Prompt("".join(live), ending="".join(parts))

    def chat(
        self,
        messages: list[Message],
        variables: dict[str, Any] | None = None,
        tools: list[dict[str, Any]] | None = None,
    ) -> Prompt:
        self.check_messages(messages)
        return self.template.render(messages, variables, tools=tools)

    def token_ids(self, prompt: Prompt, param: str | None = None) -> list[int]:
        """`param` is the field that an error names, if that is not the prompt's own."""
        self.refuse_if_far_too_long(prompt.text, param or prompt.param)
        ids = self.as_context(prompt, self._tokenizer.encode(prompt.text))
        self.check_token_ids(ids, param or prompt.param)
        return ids

    def as_context(self, prompt: Prompt, ids: list[int]) -> list[int]:
        """Adds the BOS that a raw prompt needs. A chat template writes its own."""
        started = ids if prompt.is_chat else self._tokenizer.with_bos(ids)
        return started or self._tokenizer.empty_context()

    def check_messages(self, messages: list[Message]) -> None:
        """Refuses what cannot fit before the template spends seconds on it."""
        if len(messages) > self._max_tokens:
            raise self._far_too_long("messages", f"{len(messages):,} entries")
        texts = (message_text(m, f"messages[{i}]") for i, m in enumerate(messages))
        self.refuse_if_far_too_long("".join(texts), "messages")

    def refuse_if_far_too_long(self, text: str, param: str) -> None:
        if self._tokenizer.surely_exceeds(text, self._max_tokens):
            raise self._far_too_long(param, f"about {len(text):,} characters")

    def _far_too_long(self, param: str, size: str) -> TooLong:
        limit = f"the model's limit of {self._max_tokens} tokens"
        return TooLong(param, f"has {size}, which is more than {limit}.")

    def check_token_ids(self, ids: list[int], param: str) -> None:
        for token in (min(ids, default=0), max(ids, default=0)):
            if not 0 <= token < self._vocab_size:
                raise InvalidRequest(
                    f"`{param}` has the token id {token}; this model's ids run from 0 to "
                    f"{self._vocab_size - 1}.",
                    param=param,
                    code="invalid_token_id",
                )
