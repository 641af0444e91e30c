"""An evaluation for the terminal."""

from typing import Any

from scorer.cli.terminal import aligned
from scorer.errors import quoted
from scorer.evaluation import summary as words
from scorer.evaluation.confusions import WIDEST_MATRIX, confusions
from scorer.evaluation.figures import Evaluation

_LINES = 15
_WIDTH = 100


def evaluation_text(evaluation: Evaluation, summary: dict[str, Any]) -> str:
    parts = [
        "\n".join(words.facts(evaluation, summary)),
        "\n".join(words.cautions(evaluation, summary)),
        aligned(["metric", "value", "95% interval", ""], words.metric_lines(evaluation, summary)),
    ]
    if matrix := summary["confusion"]:
        labels = summary["labels"]
        confused = _matrix if len(labels) <= WIDEST_MATRIX else _pairs
        parts += [_labels(summary), confused(labels, matrix)]
    return "\n\n".join(filter(None, parts))


def _labels(summary: dict[str, Any]) -> str:
    lines = words.label_lines(summary, worst_first=len(summary["labels"]) > _LINES)
    shown = [(quoted(label), *figures) for label, *figures in lines[:_LINES]]
    table = aligned(words.LabelLine._fields, shown, right=range(1, 5))
    if rest := lines[_LINES:]:
        table += (
            f"\nLowest recall first; {words.counted(len(rest), 'more label')} left out. "
            "--report and --json have them all."
        )
    return table


def _matrix(labels: list[str], matrix: list[list[int]]) -> str:
    heads = names = [quoted(label, 40) for label in labels]
    if sum(len(name) + 2 for name in names) + max(map(len, names)) > _WIDTH:
        heads = [f"#{number}" for number in range(1, len(labels) + 1)]
        names = [f"{head:3} {name}" for head, name in zip(heads, names, strict=True)]
    rows = [(name, *counts) for name, counts in zip(names, matrix, strict=True)]
    return aligned(["gold \\ choice", *heads], rows)


def _pairs(labels: list[str], matrix: list[list[int]]) -> str:
    if not (pairs := confusions(labels, matrix)):
        return ""
    shown = [(rows, quoted(gold), quoted(choice)) for rows, gold, choice in pairs[:_LINES]]
    table = aligned(["rows", "gold", "choice"], shown)
    return "\n".join(filter(None, [table, words.left_out(pairs, _LINES)]))
