"""An evaluation as one HTML page that loads nothing and runs nothing."""

import json
from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources
from string import Template
from typing import Any

import numpy as np

from scorer.evaluation.figures import Evaluation, Mistake
from scorer.evaluation.metrics import Bin, Roc
from scorer.evaluation.summary import facts, frequent_confusions, metric_lines

_SIDE = 300  # Of a plot, in pixels.
_CURVE_POINTS = 1000
_SHOWN_CHARS = 1500


def report_page(evaluation: Evaluation, summary: dict[str, Any]) -> str:
    sections = [
        f"<p>{escape(' '.join(facts(summary)))}</p>",
        _table(["Metric", "Value", "95% interval", "Meaning"], metric_lines(summary), "metrics"),
    ]
    if error := evaluation.tally.first_error:
        sections.insert(1, f'<p class="error">Some rows failed. The first: {escape(error)}</p>')
    plots = [_reliability(bins)] if (bins := evaluation.reliability()) else []
    plots += [_roc(roc)] if (roc := evaluation.roc()) else []
    sections.append(f'<div class="plots">{"".join(plots)}</div>')
    if summary["confusion"]:
        sections += ["<h2>Confusions</h2>", _confusions(summary)]
    if mistakes := evaluation.mistakes():
        columns = evaluation.labelled.task.columns()
        rows = [
            (m.number, _input(m, columns), m.gold, m.choice, f"{m.probability:.4f}")
            for m in mistakes
        ]
        header = ["Row", "Input", "Gold", "Choice", "Probability"]
        sections += ["<h2>Most confident mistakes</h2>", _table(header, rows, "mistakes")]
    page = Template((resources.files("scorer.evaluation") / "report.html").read_text("utf-8"))
    title = escape(f"Evaluation of {evaluation.labelled.table.file.name}")
    return page.substitute(title=title, sections="\n".join(sections))


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]], kind: str) -> str:
    """The only way that a user's text gets into a table."""

    def line(cells: Sequence[Any], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    body = "\n".join([line(header, "th"), *(line(row, "td") for row in rows)])
    return f'<div class="scroll"><table class="{kind}">\n{body}\n</table></div>'


def _confusions(summary: dict[str, Any]) -> str:
    if (pairs := frequent_confusions(summary)) is not None:
        return _table(["Rows", "Gold", "Choice"], pairs, "pairs")
    labels = summary["labels"]
    rows = [(label, *counts) for label, counts in zip(labels, summary["confusion"], strict=True)]
    return _table(["Gold ↓, choice →", *labels], rows, "matrix")


def _input(mistake: Mistake, columns: list[str]) -> str:
    lines = []
    for column in columns:
        value = mistake.row.values.get(column, "")
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if len(text) > _SHOWN_CHARS:
            text = f"{text[:_SHOWN_CHARS]}… ({len(text) - _SHOWN_CHARS:,} more characters)"
        lines.append(f"{column}: {text}" if len(columns) > 1 else text)
    return "\n".join(lines)


def _reliability(bins: list[Bin]) -> str:
    most = max(b.rows for b in bins)
    dots = "".join(
        f'<circle cx="{b.confidence * _SIDE:.1f}" cy="{(1 - b.accuracy) * _SIDE:.1f}" '
        f'r="{2 + 7 * (b.rows / most) ** 0.5:.1f}"><title>{b.rows:,} rows</title></circle>'
        for b in bins
    )
    line = _curve((b.confidence, b.accuracy) for b in bins)
    note = "Dots below the diagonal are overconfident. Larger dots hold more rows."
    return _plot("Reliability", "Probability of the choice", "Accuracy", line + dots, note)


def _roc(roc: Roc) -> str:
    kept = np.unique(np.linspace(0, len(roc.recalls) - 1, _CURVE_POINTS).round().astype(int))
    line = _curve(zip(roc.false_positive_rates[kept], roc.recalls[kept], strict=True))
    return _plot("ROC", "False positive rate", "Recall", line, "The diagonal is chance.")


def _curve(points: Iterable[tuple[float, float]]) -> str:
    places = " ".join(f"{x * _SIDE:.1f},{(1 - y) * _SIDE:.1f}" for x, y in points)
    return f'<polyline points="{places}"/>'


def _plot(title: str, x_name: str, y_name: str, marks: str, note: str) -> str:
    grid = "".join(
        f'<path d="M{at} 0V{_SIDE}M0 {at}H{_SIDE}"/>'
        f'<text x="{at}" y="{_SIDE + 20}">{at / _SIDE:g}</text>'
        f'<text x="-20" y="{_SIDE - at + 4}">{at / _SIDE:g}</text>'
        for at in range(0, _SIDE + 1, _SIDE // 5)
    )
    return (
        f'<figure><h2>{title}</h2><svg role="img" aria-label="{title}" '
        f'viewBox="-56 -12 {_SIDE + 72} {_SIDE + 60}">{grid}'
        f'<path class="diagonal" d="M0 {_SIDE}L{_SIDE} 0"/>{marks}'
        f'<text x="{_SIDE / 2}" y="{_SIDE + 40}">{x_name}</text>'
        f'<text transform="translate(-42 {_SIDE / 2}) rotate(-90)">{y_name}</text>'
        f"</svg><figcaption>{note}</figcaption></figure>"
    )
