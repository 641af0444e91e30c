"""`scorer.Classifier`: `scorer init` and `scorer calibrate` as a scikit-learn estimator."""

import asyncio
import os
import sqlite3
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from scorer.client.endpoint import without_credentials
from scorer.client.local import address_of
from scorer.datasets.init_task import first_prompt, tags_output
from scorer.datasets.survey import spelled
from scorer.datasets.tagged import WHOLE
from scorer.errors import ScorerError
from scorer.jobs.backend import ServiceBackend
from scorer.predict.outputs import output_score
from scorer.protocol.api import OutputScore
from scorer.tables.table import Row
from scorer.tasks.files import save_task
from scorer.tasks.output import Output
from scorer.tasks.parsing import parse_task
from scorer.tasks.placeholders import escaped
from scorer.tasks.task import Task
from scorer.training.arrays import names_in, rows_in, targets_in
from scorer.training.fitting import fit_task
from scorer.training.plan import Plan, plan_labels, plan_tags
from scorer.training.queries import Asker
from scorer.training.score_cache import open_score_cache
from scorer.training.tags import log_odds_of

T = TypeVar("T")
_TAGS = "tags"


class _Scratch:
    """A folder for the model's answers, which an estimator shares with its clones. A copy in
    another process uses it too, for as long as the first one lasts."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path

    def file(self) -> Path:
        if not (self._path and self._path.parent.is_dir()):
            self._folder = tempfile.TemporaryDirectory(prefix="scorer-")
            self._path = Path(self._folder.name, "scores.db")
        return self._path

    def __reduce__(self) -> tuple[Any, ...]:
        return _Scratch, (self._path,)


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Sorts texts by the hidden states of a service's model, or else by its logprobs.

    `X` is a list of texts, or a DataFrame of text columns. `y` has a label for each row. For tags,
    it has a list for each row, or a column of 1 and 0 for each tag.
    """

    _scratch: _Scratch | None = None

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        prompt: str | None = None,
        target_accuracy: float | None = None,
        scores: str | os.PathLike[str] | None = None,
    ) -> None:
        self.url, self.api_key, self.prompt = url, api_key, prompt
        self.target_accuracy, self.scores = target_accuracy, scores

    def fit(self, X: Any, y: Any, unlabelled: Any = None) -> Self:
        """`unlabelled` has more rows like those of `X`, for labels to learn from."""
        (rows, columns), targets, plan = rows_in(X), targets_in(y), Plan()
        check_consistent_length(rows, targets.gold)
        labels = list(map(str, targets.classes))
        task = self._first_task(columns, labels, has_tags=targets.form != "labels")
        for row, gold in zip(rows, targets.gold, strict=True):
            plan.add(row, gold, task.input_key(row.values))
        others = [] if unlabelled is None else rows_in(unlabelled, columns)[0]

        def fit(service: ServiceBackend, store: sqlite3.Connection | None) -> None:
            # One method, so that a prediction needs only what a fit has already asked for.
            has_states = Asker(service, task, store, keep_going=False).layers()
            methods = ["hidden"] if has_states else ["temperature", "bias"]
            if task.outputs:
                plans = {_TAGS: plan_tags(plan, labels, methods)}
            else:
                plans = {WHOLE: plan_labels(plan, task, methods, self.target_accuracy)}
            fitted, results = fit_task(service, task, plans, store, unlabelled=others)
            plan.tally().raise_for_errors()
            (result,) = results.values()
            self.task_, self._unfitted = fitted, task
            own = Output(candidates=labels, fit=result.fit, abstain=result.task.abstain)
            self._output = fitted.outputs.get(_TAGS, own)
            self.held_out_ = result.held_out[result.method]

        self._with_service(fit)
        self.classes_, self._form, self._columns = targets.classes, targets.form, columns
        self.n_features_in_ = len(columns)
        if names_in(X):
            self.feature_names_in_ = np.array(columns, object)
        return self

    def predict(self, X: Any) -> Any:
        """In the form that `y` had."""
        answers, names = self._answers(X), np.array(self._output.labels(), object)
        if self._form == "labels":
            return self.classes_[[list(names).index(answer.choice) for answer in answers]]
        flags = np.array([np.isin(names, answer.choices or []) for answer in answers])
        if self._form == "flags":
            return flags.astype(int).reshape(-1, len(names))
        return [self.classes_[row].tolist() for row in flags]

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """A column for each of `classes_`."""
        shares = [list(answer.probabilities.values()) for answer in self._answers(X)]
        return np.array(shares).reshape(-1, len(self.classes_))

    def abstains(self, X: Any) -> NDArray[np.bool_]:
        """Where a fit with a `target_accuracy` declines to answer."""
        return np.array([bool(answer.abstained) for answer in self._answers(X)], bool)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows whose label is right, or whose tags all are."""
        check_is_fitted(self)
        if self._form != "lists":
            return float(super().score(X, y, sample_weight))
        pairs = zip(self._answers(X), targets_in(y).gold, strict=True)
        right = [set(answer.choices or ()) == set(gold) for answer, gold in pairs]
        return float(np.average(right, weights=sample_weight))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the fitted task, for `scorer serve --task` and the other commands."""
        check_is_fitted(self)
        save_task(self.task_, Path(path))

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        """Without the key, which a notebook would keep."""
        return f"Classifier(url={self.url and without_credentials(self.url)!r})"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self)}

    def __sklearn_clone__(self) -> Self:
        clone: Self = super().__sklearn_clone__()
        self._store_path()  # Before a copy goes to another process.
        clone._scratch = self._scratch
        return clone

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.classifier_tags.multi_label = True
        return tags

    def _first_task(self, columns: list[str], labels: list[str], has_tags: bool) -> Task:
        task = Task(prompt=self.prompt or first_prompt(columns, has_tags))
        if has_tags:
            task = replace(task, outputs={_TAGS: tags_output(labels)})
        else:
            candidates = {escaped(name): escaped(said) for name, said in spelled(labels).items()}
            join = None if not self.prompt else "" if self.prompt[-1].isspace() else " "
            task = replace(
                task, candidates=candidates, separator=join, label="label", candidate_logprobs=False
            )
        return parse_task(task.as_data())

    def _answers(self, X: Any) -> list[OutputScore]:
        check_is_fitted(self)
        return self._with_service(partial(self._answer, rows_in(X, self._columns)[0]))

    def _answer(
        self, rows: list[Row], service: ServiceBackend, store: sqlite3.Connection | None
    ) -> list[OutputScore]:
        """As the service would, but from kept answers."""
        self.task_.check_fitted_on(service.served)
        output, errors = self._output, dict[int, str]()
        asker = Asker(service, self._unfitted, store, keep_going=False)
        if output.needs_logprobs():
            normalize = None if self.task_.normalize == "none" else self.task_.normalize
            logs = (each.logs[normalize] for each in asker.scores(rows, [], errors).values())
            found = [
                output_score(output, list(log_odds_of(x) if output.tags else x), None) for x in logs
            ]
        elif layers := asker.layers():
            nothing, states = [0.0] * len(self.classes_), asker.states(rows, layers, errors)
            found = [output_score(output, nothing, each) for each in states.values()]
        else:
            raise ScorerError("The fit reads hidden states, and this service cannot.")
        if errors:
            raise ScorerError(f"Row {min(errors)}: {errors[min(errors)]}")
        return found

    def _store_path(self) -> Path:
        if self.scores:
            return Path(self.scores)
        self._scratch = self._scratch or _Scratch()
        return self._scratch.file()

    def _with_service(self, work: Callable[[ServiceBackend, sqlite3.Connection | None], T]) -> T:
        def run() -> T:
            with open_score_cache(self._store_path()) as store:
                return work(ServiceBackend(address_of(self.url, self.api_key)), store)

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:  # As in a notebook. The work runs a loop of its own.
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(run).result()
        return run()
