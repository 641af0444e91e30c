"""The one scoring path, whoever calls."""

import msgspec

from scorer.admission.claim import current_claim
from scorer.api import Score, ScoreRequest
from scorer.concurrency import off_loop
from scorer.engine.interface import Reading
from scorer.model import Model
from scorer.scoring.assembly import build_score
from scorer.scoring.best_first import Best, BestFirst
from scorer.scoring.encoding import Encoded, Encoder
from scorer.scoring.next_token import is_needed, spanning_mass, with_next_token
from scorer.settings import Settings
from scorer.text.prompt import Prompt
from scorer.trace import current_trace


class Scorer:
    def __init__(self, model: Model, settings: Settings) -> None:
        self.model = model
        self._encoder = Encoder(model, settings)

    async def score(
        self, request: ScoreRequest, prompt: Prompt | None = None, shared_text: str = ""
    ) -> Score:
        """`prompt`, if given, stands in for the request's `prompt` or `messages`. Other requests
        are about to have the same prompt up to the end of `shared_text`."""
        size = len(msgspec.msgpack.encode(request)) + (len(prompt.text) if prompt else 0)
        async with current_claim().turn():
            with current_trace().stage("tokenise"):
                encoded = await off_loop(
                    lambda: self._encoder.encode(request, prompt, shared_text), characters=size
                )
        reading, best = await self._read(encoded, request.top_candidates)
        tokenizer = self.model.tokenizer
        score, first_mass = await off_loop(
            lambda: build_score(request, encoded, reading, best, tokenizer, self.model.name),
            tokens=len(encoded.query.trie) + len(encoded.sequences) * 8,
        )
        after = reading
        if (whole := encoded.whole) and is_needed(request, first_mass):
            after = await self.model.read(whole.query(request, encoded.query))
            score.usage.computed_tokens += after.computed_tokens
            first_mass += spanning_mass(whole, after, tokenizer)
        return with_next_token(score, request, first_mass, after, tokenizer)

    async def _read(self, encoded: Encoded, count: int | None) -> tuple[Reading, Best | None]:
        query = encoded.query
        if count is None:
            return await self.model.read(query), None
        size = len(query.trie) + len(encoded.sequences) * 8
        async with self.model.reading(query) as read:
            search = await off_loop(lambda: BestFirst(query, encoded.sequences, count), tokens=size)
            reading = await search.read(read)
        return reading, await off_loop(search.best, tokens=size)
