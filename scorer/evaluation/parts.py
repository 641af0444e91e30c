"""Evaluates or compares each output of a task. One without `outputs` has a single part."""

from collections.abc import Callable, Mapping
from typing import Any

from scorer.datasets.labelled import Labelled
from scorer.datasets.relevance import Graded
from scorer.datasets.tagged import WHOLE, Parts, Tagged
from scorer.errors import ScorerError
from scorer.evaluation.comparison import Comparison, Side, check_comparable
from scorer.evaluation.evaluator import Evaluation
from scorer.evaluation.format import AnyEvaluation
from scorer.evaluation.ranking import RankEvaluation
from scorer.evaluation.tag_comparison import TagComparison, TagSide
from scorer.evaluation.tags import TagEvaluation
from scorer.jobs.backend import Outcome
from scorer.protocol.api import Score
from scorer.tables.records import loose
from scorer.tables.table import Row

Evaluations = Mapping[str, AnyEvaluation]
Sides = dict[str, Side | TagSide]


def evaluations_of(parts: Parts | Graded, positive: str | None) -> Evaluations:
    if positive and (isinstance(parts, Graded) or WHOLE not in parts):
        raise ScorerError("--positive is for a task without `outputs` or `rerank`.")
    if isinstance(parts, Graded):
        return {WHOLE: RankEvaluation(parts)}
    return {
        name: TagEvaluation(part, name) if isinstance(part, Tagged) else Evaluation(part, positive)
        for name, part in parts.items()
    }


def observer(parts: Evaluations | Sides) -> Callable[[Row, Outcome], None]:
    """Gives each part its share of a row's outcome."""

    def observe(row: Row, outcome: Outcome) -> None:
        for name, part in parts.items():
            if isinstance(outcome, Score) and name != WHOLE and not isinstance(part, TagEvaluation):
                part.add(row, outcome.output(name))
            else:
                part.add(row, outcome)

    return observe


def whole_summary(summaries: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """What `--json` prints."""
    if WHOLE in summaries:
        return summaries[WHOLE]
    each = list(summaries.values())
    for summary in each:
        if "confusion" in summary:  # With one label a row, they are the same.
            summary["micro_f1"] = summary["accuracy"]
    model = {"model": each[0]["model"]} if "model" in each[0] else {}
    counts = {name: max(summary[name] for summary in each) for name in ("rows", "errors")}
    return model | counts | {"outputs": summaries}


def paired_sides(first: Parts, second: Parts, task_names: tuple[str, str]) -> tuple[Sides, Sides]:
    """In pairs, of the outputs that both have. A task without any is paired by its gold column."""
    one: Sides = {}
    other: Sides = {}
    for name, part in first.items():
        for its_name, its in second.items():
            if isinstance(part, Tagged) and isinstance(its, Tagged) and name == its_name:
                part.add_tags(its.labels)  # A side misses the tags that only the other has.
                its.add_tags(part.labels)
                one[name], other[name] = (
                    TagSide(part, name, task_names[0]),
                    TagSide(its, name, task_names[1]),
                )
            elif isinstance(part, Labelled) and isinstance(its, Labelled):
                same_column = loose(part.task.label or "") == loose(its.task.label or "")
                if name == its_name or (WHOLE in (name, its_name) and same_column):
                    one[name], other[its_name] = Side(part, task_names[0]), Side(its, task_names[1])
                    check_comparable(part, its)
                    break
        if WHOLE in other:
            break
    if not one:
        raise ScorerError("The two tasks have no output in common, so nothing can be compared.")
    return one, other


def comparisons_of(first: Sides, second: Sides) -> dict[str, Comparison | TagComparison]:
    found: dict[str, Comparison | TagComparison] = {}
    for (name, one), (its_name, other) in zip(first.items(), second.items(), strict=True):
        if isinstance(one, Side) and isinstance(other, Side):
            found[name or its_name] = Comparison(one, other)
        elif isinstance(one, TagSide) and isinstance(other, TagSide):
            found[name] = TagComparison(one, other)
    return found
