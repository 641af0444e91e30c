"""Judges a document by how well the model predicts the query after it.

A small model cannot say whether a document is relevant, but it can do this. The document comes
first in the prompt, so another query finds it in the cache.
"""

import bisect
import math
from itertools import accumulate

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

_LEAST_MASS = 1e-4


class QueryLikelihood:
    """Its log-odds are the query's mean logprob. To that, `answer_weight` adds the log of the
    probability that the answer begins with one of the document's tokens, other than the query's."""

    def __init__(self, model: Model, prompt: str, template: Template, answer_weight: float) -> None:
        self._model, self._prompt, self._template = model, prompt, template
        self._answer_weight = answer_weight

    def plan(self, given: Input) -> Plan[Prediction]:
        size = self._template.size(given)

        async def run() -> Prediction:
            async with current_budget().turn():
                query, asked, answers = await run_in_thread(
                    lambda: self._query(given), characters=size.characters
                )
            read = await self._model.read(query)
            # The trie is one chain, so each token is predicted by the node of its own number.
            odds = math.fsum(read.logprobs[at][token] for at, token in enumerate(asked))
            mass = sum(math.exp(read.logprobs[len(query.trie) - 1][token]) for token in answers)
            odds = odds / len(asked) + self._answer_weight * math.log1p(mass / _LEAST_MASS)
            usage = Usage(
                len(query.context), len(query.trie), read.computed_tokens, read.cached_tokens
            )
            return Prediction(dict(zip(("no", "yes"), softmax([0, odds]), strict=True)), usage)

        return Plan(size.count, run)

    def _query(self, given: Input) -> tuple[Query, list[int], set[int]]:
        """With the tokens of the user's query, and those with which an answer may begin."""
        model, parts = self._model, filled_parts(self._prompt, given.values)
        prompt = model.prompts.raw(*parts)
        ids, starts = model.tokenizer.encode_with_starts(prompt.text)
        # A control token has another length in the text that is encoded.
        lengths = (len(p if i % 2 else model.prompts.raw(p).text) for i, p in enumerate(parts))
        ends, columns = list(accumulate(lengths)), split(self._prompt)[1]

        def tokens_of(column: str) -> slice:
            start, end = ends[2 * columns.index(column) :][:2]
            first = max(bisect.bisect_right(starts, start) - 1, 0)
            return slice(first, bisect.bisect_left(starts, end) if end > start else first)

        document, asked = tokens_of("document"), tokens_of("query")
        context = model.prompts.as_context(prompt, ids[: asked.start])
        answers = set(ids[document]) - set(ids[asked]) if self._answer_weight else set()
        chain = ids[asked.start :] if answers else ids[asked]
        if len(context) + len(chain) >= model.max_tokens:
            raise TooLong("query", f"does not fit in the model's {model.max_tokens} tokens.")
        model.prompts.check_token_ids(ids, "documents")
        trie = Trie([(*chain, min(answers)) if answers else tuple(chain)])
        trie.children[-1].update(dict.fromkeys(answers))
        return Query(context, trie, shared=document.start), ids[asked], answers
