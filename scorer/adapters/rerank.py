"""The rerank formats of Cohere, vLLM and TEI, over the service's task `rerank`."""

import secrets
import sys
import time
from collections import defaultdict
from typing import Any

import msgspec

from scorer.admission.cost import Estimate
from scorer.errors import InvalidRequest
from scorer.model import Model
from scorer.predict.predictor import Cuts, Input, Plan, Predictor, for_each
from scorer.protocol import rerank as wire
from scorer.protocol.api import ScoreRequest, TaskVersion, Usage
from scorer.runtime.concurrency import run_in_thread
from scorer.scoring.prediction import Prediction, total_usage

QUERY_FIELDS = ("queries", "text_1", "data_1")
_DOCUMENT_FIELDS = ("documents", "items", "text_2", "data_2")
_RESULT_BYTES = 64
_QUERIES_AT_ONCE = 64


class Reranker:
    def __init__(self, model: Model, ranking: Predictor, task: TaskVersion) -> None:
        self._model, self._ranking, self._task = model, ranking, task

    async def rerank(
        self, asked: wire.RerankRequest, returns_documents: bool = False
    ) -> wire.RerankReply | list[wire.TeiRank]:
        """`returns_documents` is the route's default."""
        given = _listed(asked, ("documents", "texts"))
        self._model.check_item_count(given, "documents")
        fields = asked.rank_fields or ["text"]
        texts = await run_in_thread(lambda: [_text(d, fields, i) for i, d in enumerate(given)])
        is_tei = asked.texts is not None
        choices = (asked.return_documents, asked.return_text, returns_documents and not is_tei)
        echoes = next(choice for choice in choices if choice is not None)
        cuts = _cuts(asked, bool(asked.truncate), asked.truncation_direction)
        cuts = cuts._replace(windows=asked.max_chunks_per_doc or None)
        scores, usage = await self._scores(asked, [asked.query] * len(texts), texts, cuts, echoes)
        order = sorted(range(len(texts)), key=lambda i: -scores[i][1])[: asked.top_n or None]
        shown = [score[bool(asked.raw_scores or asked.use_activation is False)] for score in scores]
        if is_tei:
            return [wire.TeiRank(i, shown[i], texts[i] if echoes else None) for i in order]

        def document(index: int) -> dict[str, Any]:
            return {"text": texts[index]} | (own if isinstance(own := given[index], dict) else {})

        results = [wire.RerankResult(i, shown[i], document(i) if echoes else None) for i in order]
        meta = {"tokens": {"input_tokens": usage.total_tokens}}
        return wire.RerankReply(_id("rerank"), self._model.name, results, usage, meta, self._task)

    async def pairs(self, asked: wire.PairRequest) -> wire.PairReply:
        self._model.check_name(asked.model)
        queries, texts = _listed(asked, QUERY_FIELDS), _listed(asked, _DOCUMENT_FIELDS)
        self._model.check_item_count(texts, "documents")
        if len(queries) not in (1, len(texts)):
            raise InvalidRequest(
                f"There are {len(queries):,} queries for {len(texts):,} documents. Send one "
                "query, or one for each document.",
                param="queries",
            )
        queries = queries * len(texts) if len(queries) == 1 else queries
        scores, usage = await self._scores(asked, queries, texts, _cuts(asked), echoes=False)
        is_raw = asked.use_activation is False
        data = [wire.PairScore(i, "score", score[is_raw]) for i, score in enumerate(scores)]
        now = int(time.time())
        return wire.PairReply(_id("score"), "list", now, self._model.name, data, usage, self._task)

    async def _scores(
        self,
        asked: wire.RankOptions,
        queries: list[str],
        texts: list[str],
        cuts: Cuts,
        echoes: bool,
    ) -> tuple[list[tuple[float, float]], wire.RerankUsage]:
        """The probability and the log-odds of each pair."""
        by_query = defaultdict(list)
        for index, query in enumerate(queries):
            by_query[query].append(index)

        def plan(query: str) -> Plan[Prediction]:
            documents = [texts[index] for index in by_query[query]]
            values = {"query": query, "documents": documents, "instruction": asked.instruction}
            return self._ranking.plan(Input(ScoreRequest(), values, cuts=cuts))

        def count_reply(estimate: Estimate) -> None:
            estimate.add(reply_bytes=len(texts) * _RESULT_BYTES)
            estimate.add_quoted([(text, 1) for text in texts if echoes])

        whole = for_each(list(by_query), plan, _QUERIES_AT_ONCE).also_counting(count_reply)
        await self._model.admit(whole.count)
        predictions = await whole.run()
        scores: dict[int, tuple[float, float]] = {}
        for indices, found in zip(by_query.values(), predictions, strict=True):
            both = zip(found.probabilities.values(), found.log_odds, strict=True)
            scores.update(zip(indices, both, strict=True))
        used = total_usage([Usage(0, 0, 0, 0), *(found.usage for found in predictions)])
        read = used.prompt_tokens + used.candidate_tokens
        usage = wire.RerankUsage(read, read, used.computed_tokens, used.cached_tokens)
        return [scores[index] for index in range(len(texts))], usage


def _listed(asked: wire.RankOptions, names: tuple[str, ...]) -> list[Any]:
    given = [value for name in names if (value := getattr(asked, name)) is not None]
    if len(given) != 1:
        raise InvalidRequest(
            f"Send exactly one of {', '.join(f'`{name}`' for name in names)}.",
            param=names[0],
            code="invalid_value" if given else "missing_field",
        )
    return given if isinstance(given[0], str) else given[0]


def _text(document: str | dict[str, Any], fields: list[str], index: int) -> str:
    if isinstance(document, str):
        return document
    texts = {
        name: value if isinstance(value, str) else msgspec.json.encode(value).decode()
        for name in fields
        if (value := document.get(name)) is not None
    }
    if not texts:
        param = f"documents[{index}]"
        message = f"`{param}` has no `{fields[0][:60]}`. Name the fields to read in `rank_fields`."
        raise InvalidRequest(message, param=param, code="missing_field")
    return "\n".join(f"{name}: " * (len(fields) > 1) + text for name, text in texts.items())


def _cuts(asked: wire.RankOptions, to_fit: bool = False, side: str | None = None) -> Cuts:
    tokens = asked.truncate_prompt_tokens or (-1 if to_fit else None)
    return Cuts(
        query=asked.max_tokens_per_query or None,
        document=asked.max_tokens_per_doc or None,
        prompt=sys.maxsize if tokens == -1 else tokens,
        keep_end=(asked.truncation_side or side or "").lower() == "left",
    )


def _id(kind: str) -> str:
    return f"{kind}-{secrets.token_hex(12)}"
