"""The metrics of a task that ranks documents."""

from array import array
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scorer.datasets.relevance import Graded
from scorer.errors import ScorerError
from scorer.evaluation.evaluator import Mistake
from scorer.evaluation.metrics import Columns
from scorer.evaluation.uncertainty import bootstrap
from scorer.jobs.backend import Outcome
from scorer.jobs.tally import Tally
from scorer.tables.table import Row

RANK_METRICS = {
    "map": "Mean average precision",
    "mrr": "Mean of 1 over the first relevant document's rank",
    "ndcg": "Discounted gain, as a share of the best order's",
    "ndcg_at_10": "The same, over the first ten documents",
}


class RankEvaluation:
    """As `Evaluation`. Rows with one `document` each are ranked together if they share a query."""

    meanings, can_abstain, is_rated = RANK_METRICS, False, False

    def __init__(self, labelled: Graded) -> None:
        self.labelled, self.tally = labelled, Tally()
        self._queries: dict[object, array[float]] = defaultdict(lambda: array("d"))

    def add(self, row: Row, outcome: Outcome) -> None:
        try:
            if isinstance(outcome, ScorerError):
                raise outcome
            grades = self.labelled.grades(row, len(outcome.probabilities))
        except ScorerError as error:
            self.tally.add(row.number, error.message)
            return
        self.tally.add(row.number, None, outcome.warnings)
        is_pair = row.values.get("documents") in (None, "")
        asked = tuple(str(row.values.get(name) or "").strip() for name in ("query", "instruction"))
        found = self._queries[asked if is_pair else row.number]
        for pair in zip(outcome.probabilities.values(), grades, strict=True):
            found.extend(pair)

    def summary(self, model: str) -> dict[str, Any]:
        queries = (np.reshape(pairs, (-1, 2)).T for pairs in self._queries.values())
        each = np.array([rank_figures(*query) for query in queries if query[1].any()])

        def means(rows: NDArray[Any] | slice) -> dict[str, float]:
            return dict(zip(RANK_METRICS, each[rows].mean(axis=0).tolist(), strict=True))

        return {
            "model": model,
            "rows": self.tally.rows,
            "errors": self.tally.errors,
            "queries": len(each),
            "queries_left_out": len(self._queries) - len(each),
            **(means(slice(None)) if len(each) else dict.fromkeys(RANK_METRICS)),
            "intervals": bootstrap(means, len(each)) if len(each) else {},
            "warnings": dict(self.tally.warnings),
        }

    def judged(self) -> Columns:
        return {}

    def mistakes(self) -> list[Mistake]:
        return []


def rank_figures(scores: NDArray[np.float64], grades: NDArray[np.float64]) -> list[float]:
    """A gain is the grade itself, as in trec_eval. Among equal scores the lower grade goes first,
    so that a file's order cannot help."""
    ranked = grades[np.lexsort((grades, -scores))]
    places = np.flatnonzero(ranked) + 1
    discounts = 1 / np.log2(np.arange(len(ranked)) + 2)
    gains, ideal = ranked * discounts, np.sort(grades)[::-1] * discounts
    return [
        (np.arange(1, len(places) + 1) / places).mean(),
        1 / places[0],
        gains.sum() / ideal.sum(),
        gains[:10].sum() / ideal[:10].sum(),
    ]
