"""An evaluation or a comparison for the terminal."""

from typing import Any

from scorer.cli.terminal import aligned
from scorer.errors import counted, quoted
from scorer.evaluation import format as words
from scorer.evaluation.comparison import Comparison
from scorer.evaluation.confusions import WIDEST_MATRIX, confusions
from scorer.evaluation.format import figure, sample_facts, unlabelled_fact
from scorer.evaluation.tag_comparison import TagComparison

_LINES = 15
_WIDTH = 100
_ROWS = 10
_FIGURES = ["accuracy", "coverage", "accuracy_when_answered", "mae", "spearman"]
_FIGURES += ["micro_f1", "macro_f1", "precision", "recall"]


def by_output(texts: dict[str, str]) -> str:
    return "\n\n".join(f"== {name} ==\n\n" * bool(name) + text for name, text in texts.items())


def evaluation_text(evaluation: words.AnyEvaluation, summary: dict[str, Any]) -> str:
    parts = [
        "\n".join(words.facts(evaluation, summary)),
        "\n".join(words.cautions(evaluation, summary)),
        aligned(["metric", "value", "95% interval", ""], words.metric_lines(evaluation, summary)),
    ]
    if summary.get("per_label"):
        parts.append(_labels(summary))
    if matrix := summary.get("confusion"):
        labels = summary["labels"]
        confused = _matrix if len(labels) <= WIDEST_MATRIX else _pairs
        parts.append(confused(labels, matrix))
    return "\n\n".join(filter(None, parts))


def _labels(summary: dict[str, Any]) -> str:
    lines = words.label_lines(summary, worst_first=len(summary["labels"]) > _LINES)
    shown = [(quoted(label), *figures) for label, *figures in lines[:_LINES]]
    table = aligned(words.LabelLine._fields, shown, right=range(1, 5))
    if rest := lines[_LINES:]:
        table += (
            f"\nLowest recall first; {counted(len(rest), 'more label')} left out. "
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


def comparison_text(comparison: Comparison | TagComparison, summary: dict[str, Any]) -> str:
    rows, sides = summary["rows"], (summary["first"], summary["second"])
    facts = [f"{rows - summary['errors']:,} of {rows:,} rows compared."]
    if unlabelled := summary.get("unlabelled_left_out"):
        facts.append(unlabelled_fact(unlabelled))
    facts += [
        f"The {name} lacks the label of, or fails on, {counted(count, 'row')}, counted as wrong."
        for name in ("first", "second")
        if (count := summary[name].get("cannot_be_right"))
    ]
    idle = _FIGURES[1:3] if all(side.get("coverage") == 1 for side in sides) else []
    lines = [(name, *(side[name] for side in sides)) for name in ("task", "model")]
    lines += [
        (name, *(figure(side[name]) for side in sides))
        for name in _FIGURES
        if name not in idle and any(side.get(name) is not None for side in sides)
    ]
    parts = [
        " ".join(facts + sample_facts(comparison.first.labelled.table)),
        aligned(["", "first", "second"], lines),
        _verdict(summary),
    ]
    return "\n\n".join(parts + _changed(comparison, summary))


def _verdict(summary: dict[str, Any]) -> str:
    if (difference := summary["difference"]) is None:
        return "No row has both a gold label and two scores, so accuracy cannot be compared."
    (low, high), p_value = summary["interval"], summary["p_value"]
    measure = "micro-F1" if "micro_f1" in summary["first"] else "accuracy"
    better = "second" if difference > 0 else "first"
    return (
        f"Second minus first: {difference:+.4f} in {measure}, 95% interval {low:+.4f} to "
        f"{high:+.4f}, p {f'= {p_value:.2g}' if p_value > 1e-9 else '< 1e-09'}.\n"
    ) + (
        f"The {better} is more accurate."
        if p_value < 0.05
        else "These rows do not show that either is more accurate."
    )


def _changed(comparison: Comparison | TagComparison, summary: dict[str, Any]) -> list[str]:
    columns = comparison.first.labelled.task.columns()
    shown: dict[str, list[list[Any]]] = {"second": [], "first": []}
    for row, entry in comparison.changed():
        if len(lines := shown[entry["right"]]) < _ROWS:
            wrong = entry["first" if entry["right"] == "second" else "second"] or ""
            given_id = "" if entry["input_id"] is None else quoted(str(entry["input_id"]), 40)
            text = " | ".join(str(row.values.get(column, "")) for column in columns)
            lines.append([row.number, given_id, *map(_shown, (entry["gold"], wrong, text))])
    has_tags = isinstance(comparison, TagComparison)
    parts, lead = [], "The {} makes fewer mistakes" if has_tags else "Only the {} is right"
    for right, wrong, count in (("second", "first", "gained"), ("first", "second", "lost")):
        if lines := shown[right]:
            table = [["row", "id", "gold", f"{wrong} chose", "input"], *lines]
            if not any(line[1] for line in lines):
                table = [[line[0], *line[2:]] for line in table]
            rest = summary[count] - len(lines)
            parts.append(
                f"{lead.format(right)} on {counted(summary[count], 'row')}:\n"
                + aligned(table[0], table[1:])
                + f"\n{rest:,} more left out. --json has them all." * bool(rest)
            )
    return parts


def _shown(answer: str | list[str]) -> str:
    return quoted(answer if isinstance(answer, str) else "; ".join(answer))
