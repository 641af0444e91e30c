"""From a request's `prompt` or `messages` to token ids. Every route builds its prompts here."""

import copy
import sys
from dataclasses import replace
from typing import Any, Self

import msgspec

from scorer.errors import InvalidRequest, TooLong
from scorer.protocol.messages import Message, images_of
from scorer.text.images import Image, ImageReader, ImageStart, expanded
from scorer.text.template import ChatTemplate, Prompt, message_text, part_text
from scorer.text.tokenizer import Tokenizer


class PromptBuilder:
    def __init__(
        self,
        tokenizer: Tokenizer,
        max_tokens: int,
        vocab_size: int,
        images: ImageReader | None = None,
    ) -> None:
        self.template, self._images = ChatTemplate(tokenizer), images
        self._tokenizer, self._max_tokens, self._vocab_size = tokenizer, max_tokens, vocab_size
        self._context = max_tokens  # Images must fit in it, even in a prompt of any length.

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
        messages, images = self._without_images(messages)
        self.check_messages(messages)
        prompt = self.template.render(messages, variables, tools=tools)
        return replace(prompt, images=images) if images else prompt

    def _without_images(self, messages: list[Message]) -> tuple[list[Message], list[Image]]:
        """Each leaves a marker in its message's text."""
        if not (self._images and images_of(messages)):
            return messages, []
        marked, images, room = list(messages), [], self._context
        for index, message in enumerate(messages):
            if message.role not in ("user", "tool") or not isinstance(message.content, list):
                continue
            text, gap = "", ""
            for number, part in enumerate(message.content):
                if not part.image:
                    text += gap + part_text(part, f"messages[{index}].content[{number}]")
                    gap = "\n"
                    continue
                images.append(self._images.read(part.image, f"messages[{index}].content[{number}]"))
                text, gap = text + self.template.image_marker, ""
                if (room := room - len(images[-1].shape.tokens)) < 0:
                    size = f"images of {self._context - room:,} tokens or more"
                    raise self._far_too_long("messages", f'{size} (try `detail` "low")')
            marked[index] = msgspec.structs.replace(message, content=text)
        return marked, images

    def token_ids(self, prompt: Prompt, param: str | None = None) -> list[int]:
        """`param` is the field that an error names, if that is not the prompt's own."""
        self.refuse_if_far_too_long(prompt.text, param or prompt.param)
        ids = self.as_context(prompt, self._tokenizer.encode(prompt.text))
        self.check_token_ids(ids, param or prompt.param)
        return ids

    def as_context(self, prompt: Prompt, ids: list[int]) -> list[int]:
        """Adds any images' tokens, and the BOS of a raw prompt. A chat template writes its own."""
        ids = expanded(ids, prompt.images) if prompt.images else ids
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
        limit = f"the model's limit of {self._context} tokens"
        return TooLong(param, f"has {size}, which is more than {limit}.")

    def check_token_ids(self, ids: list[int], param: str) -> None:
        for token in (min(ids, default=0), max(ids, default=0)):
            if not (0 <= token < self._vocab_size or isinstance(token, ImageStart)):
                raise InvalidRequest(
                    f"`{param}` has the token id {token}; this model's ids run from 0 to "
                    f"{self._vocab_size - 1}.",
                    param=param,
                    code="invalid_token_id",
                )
