"""An evaluation's summary in words, for the terminal and the report."""

from typing import Any, NamedTuple

from scorer.errors import quoted
from scorer.evaluation.figures import METRICS, RECALL_KEYS
from scorer.evaluation.gold import READINGS

_WIDEST_MATRIX = 12


class MetricLine(NamedTuple):
    name: str
    value: str
    interval: str
    meaning: str


def facts(summary: dict[str, Any]) -> list[str]:
    rows, errors = summary["rows"], summary["errors"]
    lines = [f"{rows - errors:,} of {rows:,} rows evaluated on {summary['model']}."]
    if reading := summary["labels_read_as"]:
        lines.append(f"Gold values in {quoted(summary['label_column'])} are {READINGS[reading]}.")
    if positive := summary["positive_label"]:
        lines.append(f"The positive label is {quoted(positive)}.")
    return lines + [
        f"Rows with the warning {code}: {n:,}." for code, n in summary["warnings"].items()
    ]


def metric_lines(summary: dict[str, Any]) -> list[MetricLine]:
    thresholds = {keys.recall: summary[keys.threshold] for keys in RECALL_KEYS.values()}
    lines = []
    for name, meaning in METRICS.items():
        if summary[name] is not None:
            interval = " to ".join(map(_number, summary["intervals"].get(name, ())))
            if threshold := thresholds.get(name):
                meaning += f", from probability {threshold:.6g}"
            lines.append(MetricLine(name, _number(summary[name]), interval, meaning))
    return lines


def frequent_confusions(summary: dict[str, Any]) -> list[tuple[int, str, str]] | None:
    """Count, gold and choice, where there are too many labels for a matrix."""
    if len(labels := summary["labels"]) <= _WIDEST_MATRIX:
        return None
    pairs = [
        (count, gold, choice)
        for gold, counts in zip(labels, summary["confusion"], strict=True)
        for choice, count in zip(labels, counts, strict=True)
        if count and gold != choice
    ]
    return sorted(pairs, key=lambda pair: -pair[0])[:15]


def confusion_rows(summary: dict[str, Any]) -> list[tuple[Any, ...]]:
    """Each gold label, then how often each label was chosen for it."""
    rows = zip(summary["labels"], summary["confusion"], strict=True)
    return [(label, *counts) for label, counts in rows]


def _number(value: float) -> str:
    return f"{value:.4f}" if value < 1e6 else f"{value:.4g}"
