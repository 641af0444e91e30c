"""Ranks documents for a query. Each is judged alone, by the best of its windows."""

import math
from collections.abc import Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from scorer.admission.cost import Estimate
from scorer.errors import InvalidRequest, TooLong
from scorer.model import Model
from scorer.predict.cost import NUMBER_BYTES, SCORE_BYTES
from scorer.predict.predictor import Cuts, Input, Plan, Predictor
from scorer.predict.templates import Template
from scorer.runtime.concurrency import map_together, run_in_thread
from scorer.scoring.prediction import Prediction, total_usage
from scorer.scoring.probabilities import log_probabilities, softmax
from scorer.tasks.candidates import list_in
from scorer.tasks.placeholders import as_text, fill, text_of, value_of
from scorer.tasks.rerank import BOUNDARY, Rerank
from scorer.text import token_windows

_SLACK = 8  # For the answer, and for tokens that change where a window meets the prompt.
_LEAST_ROOM = 16
_USUAL_CHARS_A_TOKEN = 4


class Ranking(NamedTuple):
    """`judge` gives two probabilities for a `document`, and the second is that it is relevant.
    With `has_baseline`, it first judges an empty one, to compare the others with."""

    model: Model
    judge: Predictor
    template: Template
    table: Rerank
    has_baseline: bool
    takes_instruction: bool

    def plan(self, given: Input) -> Plan[Prediction]:
        documents = _documents(given.values)
        self.model.check_item_count(documents, "documents")
        cuts = given.cuts
        bare = given._replace(values=self._values(given.values))
        distinct = list(dict.fromkeys(documents))

        def count(estimate: Estimate) -> None:
            estimate.add(reply_bytes=SCORE_BYTES + 2 * NUMBER_BYTES * len(documents))
            self._count(estimate, bare, distinct, cuts)

        async def run() -> Prediction:
            asked, room = await run_in_thread(lambda: self._with_room(bare, cuts))
            covers = await run_in_thread(
                lambda: {text: self._cover(text, room, cuts) for text in distinct},
                characters=sum(map(len, distinct)),
            )
            empty = [await self._judged(asked, "")] if self.has_baseline else []
            asked = asked._replace(baseline=empty[0].token_logprobs if empty else ())
            texts = list(dict.fromkeys(chain(*covers.values())))
            judged = await map_together(lambda text: self._judged(asked, text), texts)
            odds = dict(zip(texts, map(_log_odds, judged), strict=True))
            best = {text: max(map(odds.__getitem__, cover)) for text, cover in covers.items()}
            scores = [self.table.scale * best[text] + self.table.bias for text in documents]
            shares = {str(index): softmax([0, score])[1] for index, score in enumerate(scores)}
            return Prediction(
                shares, total_usage([p.usage for p in empty + judged]), log_odds=scores
            )

        return Plan(count, run)

    def _values(self, values: Mapping[str, Any]) -> dict[str, str]:
        """For the prompt with an empty document."""
        if not (query := text_of(values, "query")).strip():
            raise InvalidRequest("`query` is empty.", param="query")
        sent = as_text(values.get("instruction") or "", "instruction")
        if sent and not self.takes_instruction:
            message = "The rerank task's prompt has no {instruction}, so leave `instruction` out."
            raise InvalidRequest(message, param="instruction")
        said = sent or self.table.instruction
        return {
            "query": query,
            "document": "",
            "instruction": said and fill(self.table.instruction_format, {"instruction": said}),
            BOUNDARY: self.model.tokenizer.boundary,
        }

    def _count(self, estimate: Estimate, bare: Input, documents: list[str], cuts: Cuts) -> None:
        rate = _USUAL_CHARS_A_TOKEN
        query = bare.values["query"][: cuts.query and cuts.query * rate]
        left = max(self.model.max_tokens - len(query) // rate, self.model.max_tokens // 8)
        window = min(self.table.window_tokens, left) * rate
        limits = (cuts.document, cuts.prompt and min(cuts.prompt, left))
        most = min((tokens * rate for tokens in limits if tokens), default=None)
        windows = int(self.has_baseline)
        for document in documents:
            text = document[:most][: cuts.windows and cuts.windows * window]
            steps = max(math.ceil(len(text) / window / (1 - token_windows.OVERLAP)), 1)
            estimate.add_read([(text, 1)], 1 + token_windows.OVERLAP * (steps > 1))
            windows += steps
        with estimate.scaled(reads=windows, replies=0):
            self.judge.plan(bare.with_values({"query": query})).count(estimate)

    def _with_room(self, bare: Input, cuts: Cuts) -> tuple[Input, int]:
        """With its query cut, and the tokens that are left for a document."""
        model = self.model
        if cuts.query:
            query = token_windows.cut(model.tokenizer, bare.values["query"], cuts.query)
            bare = bare.with_values({"query": query or bare.values["query"][:1]})
        model.prompts.refuse_if_far_too_long(bare.values["query"], "query")
        used = len(model.prompts.token_ids(self.template.prompt(bare, model.prompts), "query"))
        if model.max_tokens - used - _SLACK < _LEAST_ROOM:
            said = f"takes {used} of the model's {model.max_tokens} tokens with the prompt"
            raise TooLong("query", f"{said}, which leaves no room for a document.")
        if (room := min(cuts.prompt or math.inf, model.max_tokens) - used - _SLACK) < 1:
            raise InvalidRequest(
                f"`truncate_prompt_tokens` is {cuts.prompt}, but the prompt and the query take "
                f"{used + _SLACK}. Raise it, or send `max_tokens_per_doc`.",
                param="truncate_prompt_tokens",
            )
        return bare, int(room)

    def _cover(self, document: str, room: int, cuts: Cuts) -> list[str]:
        tokenizer = self.model.tokenizer
        if most := min(filter(None, (cuts.document, cuts.prompt and room)), default=None):
            document = token_windows.cut(tokenizer, document, most, cuts.keep_end)
        windows = token_windows.windows(tokenizer, document, min(self.table.window_tokens, room))
        return list(islice(windows, cuts.windows))

    async def _judged(self, asked: Input, text: str) -> Prediction:
        plan = await run_in_thread(lambda: self.judge.plan(asked.with_values({"document": text})))
        return await plan.run()


def _log_odds(judged: Prediction) -> float:
    no, yes = log_probabilities(judged.probabilities)
    return yes - no


def _documents(values: Mapping[str, Any]) -> list[str]:
    if "document" in values and values.get("documents") in (None, ""):
        if not (document := text_of(values, "document")).strip():
            raise InvalidRequest("`document` is empty.", param="input.document")
        return [document]
    if not (listed := list_in(value_of(values, "documents"), "documents")):
        raise InvalidRequest("`documents` is empty.", param="input.documents")
    return [as_text(item, f"documents[{index}]") for index, item in enumerate(listed)]
