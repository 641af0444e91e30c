"""An evaluation's summary in words, for the terminal and the report."""

from typing import Any, NamedTuple

from scorer.datasets.gold import READINGS
from scorer.errors import counted, quoted
from scorer.evaluation.confusions import Confusion
from scorer.evaluation.evaluator import Evaluation
from scorer.evaluation.metrics import RECALL_RATES
from scorer.evaluation.ranking import RankEvaluation
from scorer.evaluation.tags import TagEvaluation
from scorer.tables.table import Table

AnyEvaluation = Evaluation | TagEvaluation | RankEvaluation
_FEW_ROWS = 30


class MetricLine(NamedTuple):
    name: str
    value: str
    interval: str
    meaning: str


class LabelLine(NamedTuple):
    label: str
    rows: str
    chosen: str
    precision: str
    recall: str


def sample_facts(table: Table) -> list[str]:
    sample = f"They are a sample of the file's {table.total:,}, with seed {table.file.seed}."
    return [sample] * table.is_sample


def unlabelled_fact(count: int) -> str:
    return f"That leaves out {counted(count, 'row')} whose gold value is -1, for no label."


def facts(evaluation: AnyEvaluation, summary: dict[str, Any]) -> list[str]:
    rows, errors = summary["rows"], summary["errors"]
    lines = [f"{rows - errors:,} of {rows:,} rows evaluated on {summary['model']}."]
    lines += sample_facts(evaluation.labelled.table)
    if isinstance(evaluation, RankEvaluation):
        lines.append(f"Queries ranked: {summary['queries']:,}.")
        if unanswered := summary["queries_left_out"]:
            lines.append(f"That leaves out {unanswered:,} with no relevant document.")
    if not isinstance(evaluation, Evaluation):
        return lines
    if shown := summary["examples_left_out"]:
        lines.append(f"That leaves out {counted(shown, 'row')} among the task's examples.")
    if unlabelled := summary["unlabelled_left_out"]:
        lines.append(unlabelled_fact(unlabelled))
    if reading := summary["labels_read_as"]:
        lines.append(f"Gold values in {quoted(summary['label_column'])} are {READINGS[reading]}.")
    if between := summary["between_labels"]:
        lines.append(
            f"The gold value lies between two labels in {counted(between, 'row')}, which the "
            "figures about labels, such as accuracy, leave out."
        )
    if positive := summary["positive_label"]:
        lines.append(f"The positive label is {quoted(positive)}.")
    return lines


def cautions(evaluation: AnyEvaluation, summary: dict[str, Any]) -> list[str]:
    lines = evaluation.tally.warning_lines()
    if 0 < (rows := summary["rows"] - summary["errors"]) < _FEW_ROWS:
        lines.append(f"With only {counted(rows, 'row')}, figures and intervals are rough.")
    labels, baseline = summary.get("per_label") or {}, summary.get("majority_baseline")
    if baseline and summary["accuracy"] <= baseline < 1:
        commonest = max(labels, key=lambda label: labels[label]["rows"])
        lines.append(f"Always choosing {quoted(commonest)} would be at least as accurate.")
    if unused := [label for label, n in labels.items() if n["rows"] and not n["chosen"]]:
        more = f" and {len(unused) - 5:,} more" if len(unused) > 5 else ""
        lines.append(f"Gold, but never chosen: {', '.join(map(quoted, unused[:5]))}{more}.")
    return lines


def metric_lines(evaluation: AnyEvaluation, summary: dict[str, Any]) -> list[MetricLine]:
    thresholds = {f"recall_{at}": summary.get(f"threshold_{at}") for at in RECALL_RATES.values()}
    idle = () if evaluation.can_abstain else ("coverage", "accuracy_when_answered")
    lines = []
    for name, meaning in evaluation.meanings.items():
        if summary[name] is not None and name not in idle:
            interval = " to ".join(map(figure, summary["intervals"].get(name, ())))
            if threshold := thresholds.get(name):
                meaning += f", from probability {threshold:.6g}"
            lines.append(MetricLine(name, figure(summary[name]), interval, meaning))
    return lines


def label_lines(summary: dict[str, Any], worst_first: bool) -> list[LabelLine]:
    entries = list((summary.get("per_label") or {}).items())
    if worst_first:
        entries.sort(key=lambda e: (not e[1]["rows"], e[1]["recall"] or 0, -e[1]["rows"]))
    return [
        LabelLine(
            label, f"{n['rows']:,}", f"{n['chosen']:,}", figure(n["precision"]), figure(n["recall"])
        )
        for label, n in entries
    ]


def left_out(pairs: list[Confusion], shown: int) -> str | None:
    if not (rest := pairs[shown:]):
        return None
    return (
        f"{counted(len(rest), 'more pair')} left out, with {sum(p.rows for p in rest):,} of the "
        f"{sum(p.rows for p in pairs):,} mistakes."
    )


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.4f}" if value < 1e6 else f"{value:.4g}"
