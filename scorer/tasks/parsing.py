"""From plain data to a task whose parts suit each other."""

import math
from collections import Counter
from typing import Any

import msgspec
from msgspec.structs import replace

from scorer.errors import InvalidRequest, quoted
from scorer.protocol.api import ScoreRequest
from scorer.protocol.decoding import convert
from scorer.protocol.messages import images_of
from scorer.tasks.fit import Fit
from scorer.tasks.output import Output
from scorer.tasks.placeholders import split, text_of
from scorer.tasks.rerank import PLACEHOLDERS, Rerank
from scorer.tasks.task import BENIGN, FORMAT_VERSION, INJECTION, Question, Task, prompt_texts

_BESIDE_ANY = ("version", "prompt", "messages", "model", "chat_template_kwargs")
_BESIDE = {
    "outputs": _BESIDE_ANY,
    "rerank": (*_BESIDE_ANY, "candidates", "separator", "mode", "label"),
}


def parse_task(data: dict[str, Any]) -> Task:
    # Before anything else, since a later version may have fields that this one does not know.
    if isinstance(version := data.get("version"), int) and version > FORMAT_VERSION:
        raise _invalid(
            f"has format version {str(version)[:20]}, and this scorer reads up to version "
            f"{FORMAT_VERSION}. Upgrade scorer"
        )
    task = convert(data, Task)
    convert(msgspec.to_builtins(task.score_fields()), ScoreRequest)
    if sum(part is not None for part in (task.prompt, task.messages, task.question)) != 1:
        raise _invalid("needs exactly one of `prompt`, `messages` and `question`")
    if task.candidates is not None and task.candidates_from is not None:
        raise _invalid("sets both `candidates` and `candidates_from`")
    columns, labels = task.columns(), task.fixed_labels()
    if task.top_candidates and (table := task.needs_every_label()):
        raise _invalid(f"sets `top_candidates`, but its `{table}` needs every label's score")
    if task.top_candidates and task.normalize not in (None, "none"):
        raise _invalid("sets `top_candidates`, which cannot rank by `normalize`")
    if task.question:
        _check_question(task, task.question)
    if window := task.window:
        if window.column not in columns or window.highest not in (labels or ()):
            raise _invalid(
                "needs a placeholder as `window.column`, and a fixed label as `window.highest`"
            )
        if window.overlap > window.chars // 2:
            raise _invalid(f"has `window.overlap` {window.overlap}; the limit is half of `chars`")
    _check_fit(task, len(labels or ()))
    _check_images(task)
    _check_examples(task, labels)
    if task.outputs:
        _check_outputs(task)
    if task.rerank:
        _check_rerank(task, task.rerank)
    is_guard = columns == ["text"] and set(labels or ()) == {BENIGN, INJECTION}
    if task.probe and (task.fit or task.abstain or not is_guard):
        raise _invalid(
            "has a `probe`, so it must have no `fit` or `abstain`, read the one column `text`, "
            "and have the labels `benign` and `injection`"
        )
    return task


def without_fits(data: dict[str, Any]) -> dict[str, Any]:
    """A task that is about to be fitted anew. Its labels may have been edited since the last."""
    kept = {key: value for key, value in data.items() if key not in ("fit", "thresholds")}
    if isinstance(rule := kept.get("abstain"), dict):
        kept["abstain"] = {key: value for key, value in rule.items() if key != "beyond"}
    if isinstance(outputs := kept.get("outputs"), dict):
        kept["outputs"] = {
            name: without_fits(output) if isinstance(output, dict) else output
            for name, output in outputs.items()
        }
    return kept


def _check_question(task: Task, question: Question) -> None:
    for name in ("mode", "separator", "eos", "normalize"):
        if getattr(task, name) is not None:
            raise _invalid(f"sets `{name}`, which has no meaning with `question`")
    if isinstance(task.candidates, dict):
        raise _invalid("needs a list as `candidates` with `question`; use `question.descriptions`")
    candidates = set(task.candidates or ())
    for name in question.descriptions:
        if task.candidates is not None and name not in candidates:
            raise _invalid(f"describes {quoted(name)}, which is not a candidate")


def _check_images(task: Task) -> None:
    for image in images_of(task.messages):
        if task.examples or task.rerank:
            raise _invalid("has an image, so it cannot have `examples` or `rerank`")
        if (parts := split(image.url))[1] and parts[0] != ["", ""]:
            raise _invalid("needs one placeholder and nothing else as an image's `url`")
    if both := set(task.image_columns) & set(task.text_columns):
        raise _invalid(f"reads `{min(both)}` both as an image and as text")


def _check_beside(task: Task, table: str) -> None:
    if name := next((key for key in task.as_data() if key not in (table, *_BESIDE[table])), None):
        raise _invalid(f"sets `{name}`, which has no meaning beside `{table}`")


def _check_rerank(task: Task, table: Rerank) -> None:
    _check_beside(task, "rerank")
    named = [name for text in prompt_texts(task.prompt, task.messages) for name in split(text)[1]]
    if named.count("document") != 1 or "query" not in named or set(named) - PLACEHOLDERS:
        raise _invalid(
            "has `rerank`, so it needs {query} and one {document}, and may have no other "
            "placeholder but {instruction} and {|}"
        )
    if split(table.instruction_format)[1] != ["instruction"]:
        raise _invalid("needs one {instruction} in `rerank.instruction_format`")
    if task.candidates is not None:
        if len(replace(task, rerank=None).fixed_labels() or ()) != 2:
            raise _invalid("needs two fixed `candidates` to rank by")
        if table.answer_weight or table.overlap_weight:
            raise _invalid("has `candidates`, so the weights in `rerank` have no meaning")
    elif task.prompt is None or named.index("query") < named.index("document"):
        raise _invalid("has no `candidates`, so it needs a `prompt` with {query} after {document}")


def _check_outputs(task: Task) -> None:
    _check_beside(task, "outputs")
    for name, output in task.outputs.items():
        if problem := _output_problem(name, output):
            raise _invalid(f"has the output {quoted(name)}, which {problem}")
        _check_fit(task.for_output(name), len(output.labels()))
    asked = Counter(q for name, output in task.outputs.items() for q in output.questions(name))
    if twice := next((question for question, times in asked.items() if times > 1), None):
        raise _invalid(f"asks {quoted(twice)} twice. Give each output and tag its own question")
    read = [o.fit.hidden for o in task.outputs.values() if o.fit and o.fit.hidden]
    if not all(hidden.reads_like(read[0]) for hidden in read):
        raise _invalid("has outputs that were not fitted together. Run `scorer calibrate` again")


def _output_problem(name: str, output: Output) -> str | None:
    labels = set(output.labels())
    if (output.candidates is None) == (output.tags is None) or not labels:
        return "needs either `candidates` or `tags`"
    groups = output.candidates.values() if isinstance(output.candidates, dict) else ()
    if not (all(groups) and all(text.strip() for text in (name, *labels))):
        return "has an empty name, label or spelling"
    if output.tags and (output.question or output.labels_are or output.abstain):
        return "has `tags`, and so cannot have `question`, `labels_are` or `abstain`"
    if not output.tags and (output.thresholds or isinstance(output.label, list)):
        return "has `candidates`, and so cannot have `thresholds`, or a list as `label`"
    if stray := next((tag for tag in output.thresholds if tag not in labels), None):
        return f"has a threshold for {quoted(stray)}, and no such tag"
    return "cannot have `fit.token_ids`" if output.fit and output.fit.token_ids else None


def _check_fit(task: Task, labels: int) -> None:
    fit = task.fit or Fit("")
    if len(fit.bias) not in (0, labels) or len(fit.weights) != (labels if fit.token_ids else 0):
        raise _invalid(
            "needs one `fit.bias` and one row of `fit.weights` for each fixed label. If you have "
            "changed its labels, run `scorer calibrate` on it"
        )
    if any(len(row) != len(fit.token_ids) for row in fit.weights):
        raise _invalid("needs one weight in each row of `fit.weights` for each of `fit.token_ids`")
    numbers = [
        fit.temperature,
        1 / fit.temperature,
        *fit.bias,
        *(w for row in fit.weights for w in row),
    ]
    if not all(math.isfinite(number) and abs(number) < 1e100 for number in numbers):
        raise _invalid("has a number in `fit` that is out of range")
    _check_hidden(task, labels)


def _check_examples(task: Task, labels: list[str] | None) -> None:
    known, texts = set(labels or ()), task.text_columns if task.examples else []
    if task.examples and (task.question or not texts):
        raise _invalid("has `examples`, which need a `prompt` or `messages` with a placeholder")
    for number, shot in enumerate(task.examples, 1):
        if known and shot.label not in known:
            raise _invalid(f"has the label {quoted(shot.label)} in example {number}: no candidate")
        try:
            for column in texts:
                text_of(shot.input, column)
        except InvalidRequest as error:
            raise _invalid(f"cannot use example {number}: {error.message.rstrip('.')}") from None


def _check_hidden(task: Task, labels: int) -> None:
    hidden = task.fit and task.fit.hidden
    if hidden and (task.window or not labels):
        raise _invalid("has `fit.hidden`, which needs fixed labels, and no `window`")
    if hidden and (problem := hidden.problem(labels)):
        raise _invalid(f"has in `fit.hidden` {problem}. Run `scorer calibrate` again")
    if task.abstain and task.abstain.beyond is not None and not (hidden and hidden.centroids):
        raise _invalid("sets `abstain.beyond`, which needs `scorer calibrate --target-accuracy`")


def _invalid(problem: str) -> InvalidRequest:
    return InvalidRequest(f"The task {problem}.", param="task", code="invalid_task")
