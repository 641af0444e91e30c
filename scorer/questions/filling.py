"""A task and one input as something to ask the model."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from scorer.api import ScoreRequest
from scorer.model import Model
from scorer.questions.lettered import Lettered
from scorer.tasks.expand import row_candidates, row_messages
from scorer.tasks.placeholders import fill
from scorer.tasks.shots import messages_with_shots, prompt_with_shots
from scorer.tasks.task import Task
from scorer.text.prompt import Prompt
from scorer.text.template import message_text


class FilledTask(NamedTuple):
    request: ScoreRequest
    asked: Lettered | Prompt | None  # None if the request's `messages` ask it.
    shared_text: str = ""  # Every input's prompt is the same up to the end of this.


def fill_task(
    model: Model, task: Task, base: ScoreRequest, values: Mapping[str, Any]
) -> FilledTask:
    if (candidates := row_candidates(task, values)) is not None:
        base = replace(base, candidates=candidates)
    if question := task.question:
        described = {
            fill(label, values): fill(text, values) for label, text in question.descriptions.items()
        }
        options = {label: described.get(label, label) for label in base.candidates or ()}
        state, instructions = fill(question.state, values), fill(question.instructions, values)
        return FilledTask(base, Lettered(state, instructions, options, question.orders))
    if task.prompt is None:
        before, templates = messages_with_shots(task)
        last_shot = message_text(before[-2], "task") if len(before) > 1 else ""
        messages = before + row_messages(templates, values)
        return FilledTask(replace(base, messages=messages), None, last_shot)
    shots, template = prompt_with_shots(task, model.tokenizer.activate)
    text = shots + fill(template, values, literal=model.tokenizer.activate)
    return FilledTask(base, Prompt(text, ending=fill(template, values)), shots)
