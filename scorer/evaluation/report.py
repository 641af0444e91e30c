"""An evaluation as one HTML page that loads nothing and runs nothing."""

import json
from typing import Any

import jinja2
import numpy as np

from scorer.evaluation.figures import Evaluation, Mistake
from scorer.evaluation.metrics import Roc
from scorer.evaluation.summary import confusion_rows, facts, frequent_confusions, metric_lines

_CURVE_POINTS = 1000
_SHOWN_CHARS = 1500
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("scorer.evaluation", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def report_page(evaluation: Evaluation, summary: dict[str, Any]) -> str:
    columns = evaluation.labelled.task.columns()
    return _TEMPLATES.get_template("report.html").render(
        name=evaluation.labelled.table.file.name,
        facts=facts(summary),
        first_error=evaluation.tally.first_error,
        metrics=metric_lines(summary),
        bins=evaluation.reliability(),
        roc=_roc_points(roc) if (roc := evaluation.roc()) else [],
        labels=summary["labels"],
        matrix=summary["confusion"] and confusion_rows(summary),
        pairs=summary["confusion"] and frequent_confusions(summary),
        mistakes=[
            (m.number, _input(m, columns), m.gold, m.choice, f"{m.probability:.4f}")
            for m in evaluation.mistakes()
        ],
    )


def _input(mistake: Mistake, columns: list[str]) -> str:
    lines = []
    for column in columns:
        value = mistake.row.values.get(column, "")
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if len(text) > _SHOWN_CHARS:
            text = f"{text[:_SHOWN_CHARS]}… ({len(text) - _SHOWN_CHARS:,} more characters)"
        lines.append(f"{column}: {text}" if len(columns) > 1 else text)
    return "\n".join(lines)


def _roc_points(roc: Roc) -> list[tuple[float, float]]:
    kept = np.unique(np.linspace(0, len(roc.recalls) - 1, _CURVE_POINTS).round().astype(int))
    return list(zip(roc.false_positive_rates[kept], roc.recalls[kept], strict=True))
