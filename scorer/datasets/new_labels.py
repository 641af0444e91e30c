"""Adds to a task the labels and tags that only its labelled file has. The rest of it stays."""

from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from scorer.datasets.gold import label_key
from scorer.datasets.labelled import Labelled, UnknownLabel
from scorer.datasets.survey import MOST_LABELS, Label, counts_of, spelled
from scorer.datasets.tag_cells import joined_labels
from scorer.datasets.tagged import WHOLE, Parts, Tagged
from scorer.errors import ScorerError, quoted
from scorer.tasks.output import Candidates, tag_question
from scorer.tasks.placeholders import escaped
from scorer.tasks.task import Task


def with_new_labels(task: Task, parts: Parts) -> tuple[Task, list[str]]:
    """Also gives the new ones."""
    found = {name: _new_labels(part) for name, part in parts.items()}
    if new := found.get(WHOLE):
        task = replace(task, candidates=_extended(task.candidates or [], new, escaped))
    outputs = dict(task.outputs)
    for name, output in task.outputs.items():
        if isinstance(output.tags, dict):
            asked = {tag: tag_question(said) for tag, said in spelled(found[name]).items()}
            outputs[name] = replace(output, tags=output.tags | asked)
        elif output.tags:
            outputs[name] = replace(output, tags=output.tags + found[name])
        else:
            candidates = _extended(output.candidates or [], found[name], str)
            outputs[name] = replace(output, candidates=candidates)
    return replace(task, outputs=outputs), [label for new in found.values() for label in new]


def _new_labels(part: Labelled | Tagged) -> list[str]:
    if isinstance(part, Labelled) and not (part.task.fixed_labels() and part.reading == "names"):
        return []
    labels: dict[int | str, Label] = defaultdict(Label)
    for row in part.table.rows():
        try:
            if not row.problem:
                part.gold(row)
        except UnknownLabel as error:
            for text in error.texts:
                labels[label_key(text)].count(text)
        except ScorerError:
            continue  # The fit reports it.
        if len(labels) > MOST_LABELS:
            raise ScorerError(f"The file has over {MOST_LABELS:,} new labels, which is the limit.")
    new = list(counts_of(list(labels.values())))
    if (
        isinstance(part, Labelled)
        and (joined := joined_labels([*new, *(part.labels or ())])) in new
    ):
        raise ScorerError(f"{quoted(joined or '')} seems to be several labels. A row needs one.")
    return new


def _extended(candidates: Candidates, new: list[str], written: Callable[[str], str]) -> Candidates:
    if isinstance(candidates, list):
        return [*candidates, *map(written, new)]
    return candidates | {written(label): written(said) for label, said in spelled(new).items()}
