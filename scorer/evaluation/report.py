"""An evaluation as one HTML page that loads nothing and runs nothing."""

import base64
import io
import json
import math
import sys
from typing import Any

import jinja2
import numpy as np
import tomli_w
from numpy.typing import NDArray

from scorer.errors import ScorerError
from scorer.evaluation import format as words
from scorer.evaluation import metrics
from scorer.evaluation.confusions import WIDEST_MATRIX, confusions
from scorer.evaluation.evaluator import Mistake
from scorer.evaluation.metrics import Columns, roc_of
from scorer.evaluation.parts import Evaluations
from scorer.evaluation.tags import TagEvaluation
from scorer.jobs.items import row_image_url
from scorer.scoring.probabilities import expected_value
from scorer.tables.table import ID, Row
from scorer.tasks.outline import ServedTask
from scorer.tasks.task import Task
from scorer.text.pixels import read_header, upright_rgb

_CURVE_POINTS = 1000
_SHOWN_CHARS = 1500
_TASK_CHARS = 20_000
_PAIRS = 25
_THUMBNAIL = 160
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("scorer.evaluation", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def report_page(
    evaluations: Evaluations, summaries: dict[str, dict[str, Any]], task: Task, task_name: str
) -> str:
    return _TEMPLATES.get_template("report.html").render(
        name=next(iter(evaluations.values())).labelled.table.file.name,
        sections={name: _section(each, summaries[name]) for name, each in evaluations.items()},
        task_name=task_name,
        task=_task_text(task),
        is_fitted=task.is_fitted(),
    )


def _section(evaluation: words.AnyEvaluation, summary: dict[str, Any]) -> str:
    task, judged = evaluation.labelled.task, evaluation.judged()
    labels, matrix = summary.get("labels", []), summary.get("confusion")
    many = len(labels or ()) > WIDEST_MATRIX
    pairs = confusions(labels, matrix) if matrix else []
    return _TEMPLATES.get_template("section.html").render(
        evaluation=evaluation,
        summary=summary,
        has_tags=isinstance(evaluation, TagEvaluation),
        facts=words.facts(evaluation, summary),
        cautions=words.cautions(evaluation, summary),
        metrics=words.metric_lines(evaluation, summary),
        plots=_plots(judged) if "confidence" in judged else None,
        many_labels=many,
        label_lines=words.label_lines(summary, worst_first=many),
        taken_for={pair.gold: pair for pair in reversed(pairs)},
        pairs=pairs[:_PAIRS],
        pairs_left_out=words.left_out(pairs, _PAIRS),
        mistakes=[_mistake(mistake, task) for mistake in evaluation.mistakes()],
    )


def _plots(judged: Columns) -> dict[str, Any]:
    roc, answered = roc_of(judged), judged["answered"] == 1
    cuts, coverage, accuracy = metrics.coverage_curve(judged["confidence"], judged["accuracy"])
    steps = np.unique(np.searchsorted(coverage, [0.1, 0.25, 0.5, 0.75, 0.9, 1]))
    return {
        "bins": metrics.reliability(judged["confidence"], judged["accuracy"]),
        "roc": _thinned(roc.false_positive_rates, roc.recalls) if roc else [],
        "coverage": _thinned(coverage, accuracy),
        "steps": [(_short(cuts, at), coverage[at], accuracy[at]) for at in steps],
        "own": (answered.mean(), judged["accuracy"][answered].mean()) if answered.any() else None,
    }


def _short(cuts: NDArray[Any], at: int) -> float:
    """The number with fewest digits that lets the same rows through."""
    below = cuts[at + 1] if at + 1 < len(cuts) else -1
    floors = (math.floor(cuts[at] * 10**digits) / 10**digits for digits in range(16))
    return next((cut for cut in floors if below < cut <= cuts[at]), float(cuts[at]))


def _thinned(x: NDArray[Any], y: NDArray[Any]) -> list[tuple[float, float]]:
    kept = np.unique(np.linspace(0, len(x) - 1, _CURVE_POINTS).round().astype(int))
    return list(zip(x[kept], y[kept], strict=True))


def _mistake(mistake: Mistake, task: Task) -> dict[str, Any]:
    values, score, columns = mistake.row.values, mistake.score, task.columns()
    lines = [
        f"{column}: " * (len(columns) > 1) + _text(values.get(column, ""), _SHOWN_CHARS)
        for column in columns
        if column not in task.image_columns or _is_path(values.get(column))
    ]
    return {
        "row": mistake.number,
        "id": "" if values.get(ID) is None else _text(values[ID], 200),
        "input": "\n".join(lines),
        "images": [_thumbnail(mistake.row, column) for column in task.image_columns],
        "gold": mistake.gold,
        "score": score,
        "expected": expected_value(score.probabilities),
        "size": mistake.size,
    }


def _is_path(cell: object) -> bool:
    return isinstance(cell, str) and not cell.startswith("data:")


def _thumbnail(row: Row, column: str) -> str | None:
    """None for an image that has gone since it was scored."""
    try:
        data = base64.b64decode(row_image_url(row, column).partition(",")[2] + "==")
        image = upright_rgb(data, read_header(data, sys.maxsize))
    except (ScorerError, ValueError):
        return None
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(saved := io.BytesIO(), "JPEG")
    return base64.b64encode(saved.getvalue()).decode()


def _task_text(task: Task) -> str:
    data = task.as_data()
    if isinstance(task, ServedTask):  # The service keeps the rest to itself.
        data = {key: data["outline"][key] for key in ("name", "digest", "columns", "labels")}
    for part in (data, *data.get("outputs", {}).values()):
        if fit := part.get("fit"):  # Its weights are for no one to read, and may be megabytes.
            part["fit"] = {k: fit[k] for k in ("model", "precision", "temperature") if k in fit}
    # TOML has no null, which a served task's template variables may hold.
    data = json.loads(
        json.dumps(data), object_hook=lambda part: {k: v for k, v in part.items() if v is not None}
    )
    return _text(tomli_w.dumps(data, multiline_strings=True), _TASK_CHARS)


def _text(value: Any, limit: int) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    if len(text) > limit:
        return f"{text[:limit]}… ({len(text) - limit:,} more characters)"
    return text
