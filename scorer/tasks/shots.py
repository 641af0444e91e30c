"""Writes a task's examples out before its input, the same way for every input."""

from collections.abc import Callable

from msgspec.structs import replace

from scorer.api import Message
from scorer.scoring.separator import automatic_separator
from scorer.tasks.expand import row_messages
from scorer.tasks.placeholders import escaped, fill, split
from scorer.tasks.task import Shot, Task
from scorer.text.template import message_text

_BREAK = "\n\n"


def prompt_with_shots(task: Task, literal: Callable[[str], str] = str) -> tuple[str, str]:
    """The text that ends with the examples, and the template for the input that follows it.
    Paragraphs before the first placeholder are said once. `literal` is as in `fill`."""
    template = task.prompt or ""
    if not task.examples:
        return "", template
    opening, found, _ = split(template)[0][0].rpartition(_BREAK)
    opening += found
    block = template[len(escaped(opening)) :]
    written = (
        fill(block, shot.input, literal) + _answer(task, shot, fill(block, shot.input)) + _BREAK
        for shot in task.examples
    )
    return literal(opening) + "".join(written), block


def messages_with_shots(task: Task) -> tuple[list[Message], list[Message]]:
    """The messages that end with the examples, and the templates for the input that follows.
    Messages before the first placeholder are said once."""
    templates = task.messages or []
    if not task.examples:
        return [], templates
    first = next((i for i, m in enumerate(templates) if split(message_text(m, "task"))[1]), 0)
    before, block = row_messages(templates[:first], {}), templates[first:]
    for shot in task.examples:
        turns = row_messages(block, shot.input)
        last = turns.pop() if turns and turns[-1].role == "assistant" else Message("assistant", "")
        begun = message_text(last, "task")
        before += [*turns, replace(last, content=begun + _answer(task, shot, begun))]
    return before, block


def _answer(task: Task, shot: Shot, ending: str) -> str:
    """The label's first spelling, joined as a candidate is."""
    spelling = shot.label
    if isinstance(task.candidates, dict) and (group := task.candidates.get(escaped(shot.label))):
        spelling = fill(group if isinstance(group, str) else group[0], shot.input)
    if task.separator is not None:
        return task.separator + spelling
    return (automatic_separator(ending, [spelling or " "]) or "") + spelling
