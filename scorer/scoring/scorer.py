"""The one scoring path, whoever calls."""

from collections.abc import Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from scorer.admission.budget import current_budget
from scorer.engine.interface import QueryResult
from scorer.model import Model
from scorer.protocol.api import ScoreRequest
from scorer.runtime.concurrency import run_in_thread
from scorer.runtime.trace import current_trace
from scorer.scoring.assembly import assemble
from scorer.scoring.best_first import Best, BestFirst
from scorer.scoring.both_joins import BothJoins
from scorer.scoring.encoding import BuildPrompt, Encoded, Encoder
from scorer.scoring.next_token import add_next_token, is_needed, spanning_mass
from scorer.scoring.prediction import Prediction
from scorer.scoring.rounds import Rounds
from scorer.settings import Settings


class Scorer:
    def __init__(self, model: Model, settings: Settings) -> None:
        self.model = model
        self._encoder = Encoder(model, settings)

    async def score(
        self,
        request: ScoreRequest,
        build_prompt: BuildPrompt,
        prompt_size: int,
        context_ids: Sequence[int] = (),
    ) -> Prediction:
        """The prompt, of about `prompt_size` characters, is built once the engine has room for it.
        `context_ids` are read after the context, for a fit."""
        size = len(msgspec.msgpack.encode(replace(request, prompt=None))) + prompt_size
        async with current_budget().turn():
            with current_trace().stage("tokenise"):
                joins = await run_in_thread(
                    lambda: self._encoder.encode(request, build_prompt, context_ids),
                    characters=size,
                )
        if len(joins) > 1:
            encoded, result, best = await self._read_likelier(joins, request)
        else:
            encoded = joins[0]
            result, best = await self._read(encoded, request)
        tokenizer = self.model.tokenizer
        prediction, first_mass = await run_in_thread(
            lambda: assemble(request, encoded, result, best, tokenizer), tokens=_size(encoded)
        )
        prediction.fit_logprobs = [result.logprobs[0][token] for token in context_ids]
        after = result
        if (whole := encoded.whole) and is_needed(request, first_mass):
            after = await self.model.read(whole.query(request, encoded.query))
            prediction.usage.computed_tokens += after.computed_tokens
            first_mass += spanning_mass(whole, after, tokenizer)
        add_next_token(prediction, request, first_mass, after, tokenizer)
        return prediction

    async def _read(
        self, encoded: Encoded, request: ScoreRequest
    ) -> tuple[QueryResult, Best | None]:
        if encoded.clash:
            raise encoded.clash
        async with self.model.reading(encoded.query) as read:
            rounds = Rounds(encoded.query, read)
            best = await _read_labels(rounds, encoded, request.top_candidates)
        return rounds.result, best

    async def _read_likelier(
        self, joins: list[Encoded], request: ScoreRequest
    ) -> tuple[Encoded, QueryResult, Best | None]:
        """The join with more mass, read as if the request had named it."""
        size, count = sum(map(_size, joins)), request.top_candidates
        both = await run_in_thread(lambda: BothJoins(joins), tokens=size)
        async with self.model.reading(both.query) as read:
            rounds = Rounds(both.query, read)
            await (rounds.search(partial(both.undecided, rounds)) if count else rounds.read_all())
            encoded = await run_in_thread(lambda: both.likelier(rounds), tokens=size)
            assert encoded
            if encoded.clash:
                raise encoded.clash
            if both.shares_context(encoded):
                best = await _read_labels(rounds, encoded, count)
                part = await run_in_thread(
                    lambda: both.part_for(encoded, rounds.result), tokens=size
                )
                return encoded, part, best
            # An engine gives the likeliest tokens only after a context, and this one is longer.
            own = Rounds(encoded.query, read)
            best = await _read_labels(own, encoded, count)
        own.result.computed_tokens += rounds.result.computed_tokens
        own.result.cached_tokens = rounds.result.cached_tokens
        return encoded, own.result, best


async def _read_labels(rounds: Rounds, encoded: Encoded, count: int | None) -> Best | None:
    """Reads them all, or as much as it takes to find the best `count`."""
    if count is None:
        await rounds.read_all()
        return None
    size = _size(encoded)
    search = await run_in_thread(lambda: BestFirst(rounds, encoded.sequences, count), tokens=size)
    await rounds.search(search.contenders)
    return await run_in_thread(search.best, tokens=size)


def _size(encoded: Encoded) -> int:
    """How long it takes to go through, as `run_in_thread` counts tokens."""
    return len(encoded.query.trie) + len(encoded.sequences) * 8
