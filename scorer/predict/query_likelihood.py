"""Judges a document by how well the model predicts the query after it.

A small model cannot say whether a document is relevant, but it can do this. The document comes
first in the prompt, so another query finds it in the cache.
"""

import bisect
import math
from collections.abc import Sequence
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from scorer.admission.budget import current_budget
from scorer.engine.interface import Query
from scorer.engine.trie import Trie
from scorer.errors import TooLong
from scorer.model import Model
from scorer.predict.predictor import Input, Plan
from scorer.predict.templates import Template
from scorer.protocol.api import Usage
from scorer.runtime.concurrency import run_in_thread
from scorer.scoring.prediction import Prediction
from scorer.scoring.probabilities import softmax
from scorer.tasks.placeholders import filled_parts, split
from scorer.tasks.rerank import Rerank

_LEAST_MASS = 1e-4


class _Tokens(NamedTuple):
    asked: list[int]  # The user's query.
    answers: set[int]  # The document's others, with which an answer may begin.
    found: dict[int, bool]  # By place in `asked`: whether the document has that word.


class QueryLikelihood:
    """docs/rerank.md gives the formula. An input's `baseline` is the `token_logprobs` of the
    prediction for an empty document."""

    def __init__(self, model: Model, prompt: str, template: Template, table: Rerank) -> None:
        self._model, self._prompt, self._template, self._table = model, prompt, template, table

    def plan(self, given: Input) -> Plan[Prediction]:
        size = self._template.size(given)

        async def run() -> Prediction:
            async with current_budget().turn():
                query, tokens = await run_in_thread(
                    lambda: self._query(given), characters=size.characters
                )
            read = await self._model.read(query)
            # The trie is one chain, so each token is predicted by the node of its own number.
            logprobs = [read.logprobs[at][token] for at, token in enumerate(tokens.asked)]
            mass = sum(math.exp(read.logprobs[len(query.trie) - 1][t]) for t in tokens.answers)
            odds = self._log_odds(tokens, logprobs, given.baseline or logprobs, mass)
            usage = Usage(
                len(query.context), len(query.trie), read.computed_tokens, read.cached_tokens
            )
            shares = dict(zip(("no", "yes"), softmax([0, odds]), strict=True))
            return Prediction(shares, usage, token_logprobs=logprobs)

        return Plan(size.count, run)

    def _log_odds(
        self, tokens: _Tokens, logprobs: list[float], baseline: Sequence[float], mass: float
    ) -> float:
        words = {at: logprob for at, logprob in enumerate(baseline) if at in tokens.found}
        overlap = sum(words[at] for at in words if tokens.found[at]) / (sum(words.values()) or 1)
        return (
            fmean(logprobs)
            - fmean(baseline)
            + self._table.answer_weight * math.log1p(mass / _LEAST_MASS)
            + self._table.overlap_weight * overlap
        )

    def _query(self, given: Input) -> tuple[Query, _Tokens]:
        model, parts = self._model, filled_parts(self._prompt, given.values)
        prompt = model.prompts.raw(*parts)
        ids, starts = model.tokenizer.encode_with_starts(prompt.text)
        # A control token has another length in the text that is encoded.
        lengths = (len(p if i % 2 else model.prompts.raw(p).text) for i, p in enumerate(parts))
        ends, columns = list(accumulate(lengths)), split(self._prompt)[1]

        def tokens_of(column: str) -> slice:
            start, end = ends[2 * columns.index(column) :][:2]
            # The space before it counts too. Before a digit, that is a token of its own.
            space = start > 0 and prompt.text[start - 1] == " "
            first = max(bisect.bisect_right(starts, start - space) - 1, 0)
            return slice(first, bisect.bisect_left(starts, end) if end > start else first)

        document, asked = tokens_of("document"), tokens_of("query")
        context = model.prompts.as_context(prompt, ids[: asked.start])
        answers = set(ids[document]) - set(ids[asked]) if self._table.answer_weight else set()
        chain = ids[asked.start :] if answers else ids[asked]
        if len(context) + len(chain) >= model.max_tokens:
            raise TooLong("query", f"does not fit in the model's {model.max_tokens} tokens.")
        model.prompts.check_token_ids(ids, "documents")
        trie = Trie([(*chain, min(answers)) if answers else tuple(chain)])
        trie.children[-1].update(dict.fromkeys(answers))
        known = set(map(self._spelled, set(ids[document])))
        words = enumerate(map(self._spelled, ids[asked]))
        found = {at: word in known for at, word in words if any(map(str.isalnum, word))}
        return Query(context, trie, shared=document.start), _Tokens(ids[asked], answers, found)

    def _spelled(self, token: int) -> str:
        return self._model.tokenizer.show([token]).strip().lower()
