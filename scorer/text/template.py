"""Renders messages with the model's chat template, keeping their content plain text."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import msgspec
from msgspec.structs import replace

from scorer.errors import InvalidRequest, quoted
from scorer.protocol.messages import ContentPart, FunctionCall, Message, Role, ToolCall
from scorer.text.as_plain_text import describe_tools, spell_call, with_names_written
from scorer.text.images import Image
from scorer.text.tokenizer import Tokenizer, any_of

# Arguments of transformers' own call, which would not reach the template as variables.
_RESERVED = frozenset({
    "add_generation_prompt", "chat_template", "continue_final_message", "conversation",
    "conversations", "max_length", "messages", "padding", "return_assistant_tokens_mask",
    "return_dict", "return_tensors", "self", "tokenize", "tokenizer_kwargs", "truncation",
})  # fmt: skip
MAX_MARKS = 2**18
_OPEN_THOUGHT = re.compile(r"<think>\s*\Z")


@dataclass(frozen=True)
class Prompt:
    text: str  # Control tokens in it are live only where `Tokenizer.activate` made them so.
    ending: str  # The user's own text that candidates continue; empty at the start of a turn.
    is_chat: bool = False
    shared: str = ""  # Other prompts are about to be the same, up to the end of this.
    images: Sequence[Image] = ()  # The text has one placeholder for each.

    @property
    def before_candidates(self) -> str:
        """What settles the separator. Some templates open a turn with "Assistant:", and a space
        follows. Without images the bare colon leaves it open, so a fit keeps the one it learned."""
        if self.ending or not self.text.endswith(":"):
            return self.ending
        return self.text[-2:] if self.images else ":"

    @property
    def param(self) -> str:
        return "messages" if self.is_chat else "prompt"


class ChatTemplate:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.source = tokenizer.template_source
        # While the template runs, the character that could open a control token is hidden. Then
        # not even two messages, or a message and the template, can spell one between them.
        openers = {s if s[0].isalnum() or s[0].isspace() else s[0] for s in tokenizer.control_ids}
        secret = secrets.token_hex(6)
        self._disguises = {opener: f"q{secret}{i}q" for i, opener in enumerate(openers)}
        self._openers = any_of(openers)
        self._marker = f"m{secret}m"
        self.image_marker = f"i{secret}i"  # Stands for an image in a message's text.
        self._shows = cache(self._shows_role)

    def render(
        self,
        messages: list[Message],
        variables: dict[str, Any] | None = None,
        *,
        tools: list[dict[str, Any]] | None = None,
    ) -> Prompt:
        """The prompt for the assistant's turn. A last assistant message is continued."""
        if not self.source:
            raise InvalidRequest(
                "This model has no chat template, so it cannot take `messages`. Send a `prompt`.",
                param="messages",
                code="no_chat_template",
            )
        if not messages:
            raise InvalidRequest("`messages` is empty; send at least one.", param="messages")
        if reserved := _RESERVED.intersection(variables or ()):
            raise InvalidRequest(
                f"`chat_template_kwargs` cannot set `{min(reserved)}`.",
                param="chat_template_kwargs",
            )
        self._check_size((messages, variables, tools))
        for index, message in enumerate(messages):
            if not self._shows(message.role, opens=not index):
                raise InvalidRequest(
                    f"This model's chat template would leave out `messages[{index}]`, whose role "
                    f"is {message.role}. Put its text in a user message.",
                    param=f"messages[{index}].role",
                )
        return self._render(self.named(messages, variables), variables, tools)

    def _shows_role(self, role: Role, opens: bool) -> bool:
        """Some templates skip a role that they do not know, or a system message after the start."""
        if role in ("user", "assistant"):
            return True
        call = ToolCall("123456789", "function", FunctionCall("look", "{}"))
        user, reply = Message("user", "Hi"), Message("assistant", "Hello")
        marked = Message(role, self._marker)
        if role == "tool":
            chat = [user, replace(reply, tool_calls=[call]), replace(marked, tool_call_id=call.id)]
        else:
            chat = [marked, user] if opens else [user, reply, marked, user]
        try:
            return self._marker in self._render(chat, None, None).text.lower()
        except InvalidRequest:  # It does not skip in silence, then.
            return True

    def named(self, messages: list[Message], variables: dict[str, Any] | None) -> list[Message]:
        """The messages, with each `name` that the template would leave out in their content."""
        indices = [index for index, message in enumerate(messages) if message.name]
        if not indices:
            return messages
        plain = [
            replace(message, content=message_text(message, f"messages[{index}]"))
            for index, message in enumerate(messages)
        ]
        marked = [
            replace(message, name=message.name and f"{self._marker[:-1]}n{index}n")
            for index, message in enumerate(plain)
        ]
        try:
            text = self._render(marked, variables, None).text.lower()
        except InvalidRequest:  # It minds which name is given, so it reads them.
            return messages
        shown = set(map(int, re.findall(rf"{self._marker[:-1]}n(\d+)n", text)))
        return with_names_written(plain, [index for index in indices if index not in shown])

    def _render(
        self,
        messages: list[Message],
        variables: dict[str, Any] | None,
        tools: list[dict[str, Any]] | None,
    ) -> Prompt:
        variables = {"enable_thinking": False, "thinking": False, "tools": tools} | (
            variables or {}
        )
        turns = [self._turn(message, f"messages[{i}]") for i, message in enumerate(messages)]
        continued = messages[-1].role == "assistant" and not messages[-1].tool_calls
        prefill = turns[-1]["content"] if continued else ""
        if continued and not prefill and len(turns) > 1:
            turns.pop()
        if tools and not self._tokenizer.template_knows_tools:
            if turns[0]["role"] == "assistant":
                turns.insert(0, {"role": "user", "content": ""})
            # Not in a system message of its own, which some templates refuse.
            turns[0]["content"] = f"{describe_tools(tools)}\n\n{turns[0]['content']}"
        if prefill:
            # Templates trim content and close the turn, so they get a marker in its place.
            turns[-1]["content"] = self._marker
            text, found, _ = self._apply(turns, variables, False).partition(self._marker)
            if not found:
                raise InvalidRequest(
                    "This model's chat template drops a last assistant message.", param="messages"
                )
        else:
            text = self._apply(turns, variables, True)
            if not variables["enable_thinking"] and _OPEN_THOUGHT.search(text):
                text += "\n</think>\n\n"  # The template cannot turn thinking off.
        text = self._tokenizer.activate(text)
        for opener, disguise in self._disguises.items():
            text = text.replace(disguise, opener)
        return Prompt(text + prefill, ending=prefill, is_chat=True)

    @cached_property
    def end_of_turn_id(self) -> int | None:
        """The control token that the template puts after the assistant's text, else EOS."""
        turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": self._marker}]
        after = self._apply(turns, {}, False).partition(self._marker)[2]
        found = any_of(self._tokenizer.control_ids).match(after.lstrip())
        return self._tokenizer.control_ids[found[0]] if found else self._tokenizer.eos_id

    def _check_size(self, given: object) -> None:
        """A disguise is many times its character's size, and so is a call's decoded bracket."""
        text = msgspec.json.encode(given).decode()
        if (count := sum(map(text.count, {"[", "{", *self._disguises}))) > MAX_MARKS:
            raise InvalidRequest(
                f"The messages, tools and variables have {count:,} characters that open an array, "
                f"an object or a control token; the limit is {MAX_MARKS:,}.",
                param="messages",
            )

    def _turn(self, message: Message, param: str) -> dict[str, Any]:
        turn: dict[str, Any] = msgspec.to_builtins(message)
        turn["content"] = message_text(message, param)
        if message.role == "developer" and "developer" not in self.source:
            turn["role"] = "system"
        functions = [call["function"] for call in turn.get("tool_calls", ())]
        for function in functions:
            function["arguments"] = _as_object(function["arguments"])
        # Templates expect the arguments as an object, so a malformed call can only be text.
        malformed = any(isinstance(function["arguments"], str) for function in functions)
        if malformed or "tool_calls" not in self.source:
            turn.pop("tool_calls", None)
            turn["content"] = "\n".join(
                filter(None, (turn["content"], *map(spell_call, functions)))
            )
        return turn

    def _with_image_parts(self, turn: dict[str, Any]) -> dict[str, Any]:
        if self.image_marker not in turn["content"]:
            return turn
        parts = [
            {"type": "image"} if piece == self.image_marker else {"type": "text", "text": piece}
            for piece in filter(None, re.split(f"({self.image_marker})", turn["content"]))
        ]
        return turn | {"content": parts}

    def _apply(
        self, turns: list[dict[str, Any]], variables: dict[str, Any], start_turn: bool
    ) -> str:
        try:
            text: str = self._tokenizer.hf.apply_chat_template(
                self._disguise(list(map(self._with_image_parts, turns))),
                tokenize=False,
                add_generation_prompt=start_turn,
                **self._disguise(variables),
            )
        except Exception as error:  # A template is a program; it refuses input in any way it likes.
            message = f"The model's chat template refused the messages: {str(error)[:300]}"
            raise InvalidRequest(message, param="messages") from None
        return text

    def _disguise(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._openers.sub(lambda found: self._disguises[found[0]], value)
        if isinstance(value, list):
            return [self._disguise(item) for item in value]
        if isinstance(value, dict):
            return {self._disguise(key): self._disguise(item) for key, item in value.items()}
        return value


def _as_object(arguments: str) -> dict[str, Any] | str:
    try:
        return msgspec.json.decode(arguments.strip() or "{}", type=dict[str, Any])
    except (msgspec.MsgspecError, RecursionError):
        return arguments


def message_text(message: Message, param: str) -> str:
    """A message's content as one text. Parts are joined by a newline, as vLLM joins them."""
    if message.content is None and message.role != "assistant":
        raise InvalidRequest(f"`{param}.content` is required.", param=f"{param}.content")
    if message.function_call:
        where = f"{param}.function_call"
        raise InvalidRequest(f"`{where}` is not supported. Send it in `tool_calls`.", param=where)
    if not isinstance(message.content, list):
        return message.content or message.refusal or ""
    parts = enumerate(message.content)
    return "\n".join(part_text(part, f"{param}.content[{index}]") for index, part in parts)


def part_text(part: ContentPart, param: str) -> str:
    if (text := {"text": part.text, "refusal": part.refusal}.get(part.type)) is None:
        raise InvalidRequest(
            f"`{param}` has type {quoted(part.type)} and no usable `text`. The service reads text, "
            "and with some models an `image_url` from the user or a tool. It reads no audio or "
            "files, and fetches no URL.",
            param=param,
            code="unsupported_content",
        )
    return text
