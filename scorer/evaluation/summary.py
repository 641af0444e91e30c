"""An evaluation's summary in words, for the terminal and the report."""

from typing import Any, NamedTuple

from scorer.errors import quoted
from scorer.evaluation.figures import METRICS

_READINGS = {
    "names": "the candidates' names",
    "indices": "indices from 0",
    "columns": "the names of the candidates' columns",
}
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
        lines.append(f"Gold values in {quoted(summary['label_column'])} are {_READINGS[reading]}.")
    if positive := summary["positive_label"]:
        lines.append(f"The positive label is {quoted(positive)}.")
    return lines + [
        f"Rows with the warning {code}: {n:,}." for code, n in summary["warnings"].items()
    ]


def metric_lines(summary: dict[str, Any]) -> list[MetricLine]:
    lines = []
    for name, meaning in METRICS.items():
        if summary[name] is not None:
            interval = " to ".join(map(_number, summary["intervals"].get(name, ())))
            if (
                threshold := summary.get(name.replace("recall_", "threshold_"))
            ) and "recall" in name:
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


def summary_text(summary: dict[str, Any]) -> str:
    table = [("metric", "value", "95% interval", ""), *metric_lines(summary)]
    parts = ["\n".join(facts(summary)), _aligned(table)]
    if summary["confusion"]:
        if (pairs := frequent_confusions(summary)) is None:
            names = [quoted(label, 24) for label in summary["labels"]]
            counts = zip(names, summary["confusion"], strict=True)
            parts.append(_aligned([("gold \\ choice", *names), *((n, *row) for n, row in counts)]))
        else:
            listed = [(count, quoted(gold), quoted(choice)) for count, gold, choice in pairs]
            parts.append(_aligned([("rows", "gold", "choice"), *listed]))
    return "\n\n".join(parts)


def _number(value: float) -> str:
    return f"{value:.4f}" if value < 1e6 else f"{value:.4g}"


def _aligned(rows: list[tuple[Any, ...]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, map(str, row), widths)).rstrip() for row in rows)
