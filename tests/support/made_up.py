"""An engine whose answers depend on every token, as a model's do, and cost nothing."""

import random
from dataclasses import replace
from functools import lru_cache

import numpy as np

from scorer.engine.interface import QueryResult
from tests.support.scripted import CountingEngine

_VOCABULARY = 49152
_LOGPROBS = np.random.default_rng(0).normal(0, 4, _VOCABULARY)
_LOGPROBS -= np.logaddexp.reduce(_LOGPROBS)
_LIKELIEST = int(_LOGPROBS.argmax())


@lru_cache(maxsize=4096)
def _shift(history):
    return random.Random(str(history)).randrange(_VOCABULARY)


class MadeUpModel(CountingEngine):
    """Each history has a distribution of its own. `info` replaces fields of the model's."""

    def __init__(self, **info):
        super().__init__()
        self.info = replace(self.info, **info)
        self.queries = []

    def logprob(self, history, token):
        return float(_LOGPROBS[token - _shift(history)])

    async def read(self, query):
        self.queries.append(query)
        reading = QueryResult(computed_tokens=len(query.unsettled()))
        for node in query.unsettled():
            history = (*query.context, *(query.trie.tokens[n] for n in query.trie.lineage(node)))
            reading.logprobs[node] = {t: self.logprob(history, t) for t in query.wanted(node)}
            best = (_LIKELIEST + _shift(history)) % _VOCABULARY
            reading.best[node] = (best, self.logprob(history, best))
        reading.top = [reading.best[0]] if query.top_k else []
        return reading
