"""Where a prompt comes from: the request itself, or a task's template behind its examples."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

import msgspec

from scorer.predict.cost import PromptSize, Texts
from scorer.predict.predictor import Input
from scorer.protocol.messages import ContentPart, ImageUrl, Message, images_of
from scorer.scoring.separator import automatic_separator, continued_text
from scorer.tasks.placeholders import escaped, fill, filled_parts, split, text_of
from scorer.tasks.task import Shot, Task, prompt_texts
from scorer.text.prompt_builder import PromptBuilder
from scorer.text.template import Prompt, message_text

_BREAK = "\n\n"
_MESSAGE_TOKENS = 6  # Around each message's text.


class PromptSource(Protocol):
    def size(self, given: Input) -> PromptSize: ...

    def prompt(self, given: Input, prompts: PromptBuilder) -> Prompt: ...


class Template(PromptSource, Protocol):
    def ending(self, given: Input) -> str:
        """Enough of the prompt's end to tell whether it settles the separator."""


class AsSent:
    """The request's own `prompt` or `messages`, in which braces are only text."""

    def size(self, given: Input) -> PromptSize:
        text, messages = given.request.prompt, given.request.messages
        whole = " ".join(prompt_texts(text, messages))
        markup = len(messages or ()) * _MESSAGE_TOKENS
        return PromptSize([(whole, 1)], markup, images=images_of(messages))

    def ending(self, given: Input) -> str:
        return continued_text(given.request.prompt, given.request.messages)

    def prompt(self, given: Input, prompts: PromptBuilder) -> Prompt:
        request = given.request
        return prompts.build(request.prompt, request.messages, request.chat_template_kwargs)


class _TaskTemplate:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._texts = Texts(prompt_texts(task.prompt, task.messages))
        self._images = images_of(task.messages)
        self._ending = split(continued_text(task.prompt, task.messages))
        self._shots = self._texts.pieces(*(shot.input for shot in task.examples))
        inputs_by_label = defaultdict(list)
        for shot in task.examples:
            inputs_by_label[shot.label].append(shot.input)
        for label, inputs in inputs_by_label.items():
            self._shots += Texts([self._spelling(label)]).pieces(*inputs)
        self._shots.append((task.separator or " ", len(task.examples)))

    def size(self, given: Input) -> PromptSize:
        messages, shots = len(self._task.messages or [None]), len(self._task.examples)
        return PromptSize(
            [*self._texts.pieces(given.values), *self._shots],
            (messages + shots * (messages + 1)) * _MESSAGE_TOKENS,
            self._texts.braces * (1 + shots),
            [_filled_image(image, given.values) for image in self._images],
        )

    def ending(self, given: Input) -> str:
        stretches, columns = self._ending
        return (text_of(given.values, columns[-1])[-2:] if columns else "") + stretches[-1][-2:]

    def _spelling(self, label: str) -> str:
        """A template for the label's first spelling."""
        spelled = self._task.candidates if isinstance(self._task.candidates, dict) else {}
        group = spelled.get(escaped(label)) or escaped(label)
        return group if isinstance(group, str) else group[0]

    def _answer(self, shot: Shot, ending: str) -> str:
        """An example's label, joined to its prompt as a candidate is."""
        spelling = fill(self._spelling(shot.label), shot.input)
        if self._task.separator is not None:
            return self._task.separator + spelling
        return (automatic_separator(ending, [spelling or " "]) or "") + spelling


class RawTemplate(_TaskTemplate):
    """A task's `prompt`. Paragraphs before the first placeholder are said once."""

    def prompt(self, given: Input, prompts: PromptBuilder) -> Prompt:
        template, shots = self._task.prompt or "", ""
        if self._task.examples:
            opening = "".join(split(template)[0][0].rpartition(_BREAK)[:2])
            template, parts = template[len(escaped(opening)) :], [opening, ""]
            for shot in self._task.examples:
                filled = filled_parts(template, shot.input)
                parts += [*filled, self._answer(shot, "".join(filled)) + _BREAK]
            shots = prompts.raw(*parts).text
        own = prompts.raw(*filled_parts(template, given.values))
        return replace(own, text=shots + own.text, shared=shots)


class MessagesTemplate(_TaskTemplate):
    """A task's `messages`. Those before the first placeholder are said once."""

    def prompt(self, given: Input, prompts: PromptBuilder) -> Prompt:
        templates, before = self._task.messages or [], []
        if self._task.examples:
            has_column = (split(message_text(m, "task"))[1] for m in templates)
            first = next((index for index, found in enumerate(has_column) if found), 0)
            before, templates = _filled(templates[:first], {}), templates[first:]
        for shot in self._task.examples:
            turns = _filled(templates, shot.input)
            is_begun = turns and turns[-1].role == "assistant"
            last = turns.pop() if is_begun else Message("assistant", "")
            begun = message_text(last, "task")
            answer = msgspec.structs.replace(last, content=begun + self._answer(shot, begun))
            before += [*turns, answer]
        messages = before + _filled(templates, given.values)
        prompt = prompts.chat(messages, given.request.chat_template_kwargs)
        return replace(prompt, shared=message_text(before[-2], "task") if len(before) > 1 else "")


def _filled(templates: list[Message], values: Mapping[str, Any]) -> list[Message]:
    def filled(message: Message) -> Message:
        content = message.content
        if not isinstance(content, list):
            return msgspec.structs.replace(message, content=content and fill(content, values))
        return msgspec.structs.replace(message, content=list(map(filled_part, content)))

    def filled_part(part: ContentPart) -> ContentPart:
        if part.image:
            return ContentPart(part.type, image_url=_filled_image(part.image, values))
        return msgspec.structs.replace(part, text=part.text and fill(part.text, values))

    return list(map(filled, templates))


def _filled_image(image: ImageUrl, values: Mapping[str, Any]) -> ImageUrl:
    columns = split(image.url)[1]
    return ImageUrl(text_of(values, columns[0]), image.detail) if columns else image
