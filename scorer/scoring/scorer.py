"""The one scoring path, whoever calls."""

from functools import partial

import msgspec

from scorer.admission.claim import current_claim
from scorer.api import Score, ScoreRequest
from scorer.concurrency import off_loop
from scorer.engine.interface import Reading
from scorer.model import Model
from scorer.scoring.assembly import build_score
from scorer.scoring.best_first import Best, BestFirst
from scorer.scoring.both_joins import BothJoins
from scorer.scoring.encoding import Encoded, Encoder
from scorer.scoring.next_token import is_needed, spanning_mass, with_next_token
from scorer.scoring.rounds import Rounds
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
                joins = await off_loop(
                    lambda: self._encoder.encode(request, prompt, shared_text), characters=size
                )
        if len(joins) > 1:
            encoded, reading, best = await self._read_likelier(joins, request)
        else:
            encoded = joins[0]
            reading, best = await self._read(encoded, request)
        tokenizer = self.model.tokenizer
        score, first_mass = await off_loop(
            lambda: build_score(request, encoded, reading, best, tokenizer, self.model.name),
            tokens=_size(encoded),
        )
        after = reading
        if (whole := encoded.whole) and is_needed(request, first_mass):
            after = await self.model.read(whole.query(request, encoded.query))
            score.usage.computed_tokens += after.computed_tokens
            first_mass += spanning_mass(whole, after, tokenizer)
        return with_next_token(score, request, first_mass, after, tokenizer)

    async def _read(self, encoded: Encoded, request: ScoreRequest) -> tuple[Reading, Best | None]:
        if encoded.clash:
            raise encoded.clash
        async with self.model.reading(encoded.query) as read:
            rounds = Rounds(encoded.query, read)
            best = await _read_labels(rounds, encoded, request.top_candidates)
        return rounds.reading, best

    async def _read_likelier(
        self, joins: list[Encoded], request: ScoreRequest
    ) -> tuple[Encoded, Reading, Best | None]:
        """The join with more mass, read as if the request had named it."""
        size, count = sum(map(_size, joins)), request.top_candidates
        both = await off_loop(lambda: BothJoins(joins), tokens=size)
        async with self.model.reading(both.query) as read:
            rounds = Rounds(both.query, read)
            await (rounds.search(partial(both.undecided, rounds)) if count else rounds.read_all())
            encoded = await off_loop(lambda: both.likelier(rounds), tokens=size)
            assert encoded
            if encoded.clash:
                raise encoded.clash
            if both.shares_context(encoded):
                best = await _read_labels(rounds, encoded, count)
                part = await off_loop(lambda: both.part_for(encoded, rounds.reading), tokens=size)
                return encoded, part, best
            # An engine gives the likeliest tokens only after a context, and this one is longer.
            own = Rounds(encoded.query, read)
            best = await _read_labels(own, encoded, count)
        own.reading.computed_tokens += rounds.reading.computed_tokens
        own.reading.cached_tokens = rounds.reading.cached_tokens
        return encoded, own.reading, best


async def _read_labels(rounds: Rounds, encoded: Encoded, count: int | None) -> Best | None:
    """Reads them all, or as much as it takes to find the best `count`."""
    if count is None:
        await rounds.read_all()
        return None
    size = _size(encoded)
    search = await off_loop(lambda: BestFirst(rounds, encoded.sequences, count), tokens=size)
    await rounds.search(search.contenders)
    return await off_loop(search.best, tokens=size)


def _size(encoded: Encoded) -> int:
    """How long it takes to go through, as `off_loop` counts tokens."""
    return len(encoded.query.trie) + len(encoded.sequences) * 8
