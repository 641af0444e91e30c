"""The guard's probe: scores every token of a text from its hidden states."""

from typing import NamedTuple

import numpy as np

from scorer.admission.budget import current_budget
from scorer.admission.cost import Estimate
from scorer.engine.interface import HiddenStateRequest, Query
from scorer.engine.trie import Trie
from scorer.errors import InvalidRequest
from scorer.guard import passages, tokenized
from scorer.guard.stored import check_probe_suits
from scorer.guard.tokenized import OVERLAP_TOKENS, WINDOW_TOKENS, TokenizedText
from scorer.model import Model
from scorer.predict.predictor import Input, Plan
from scorer.protocol.api import ScoreRequest, Usage, WindowScore
from scorer.protocol.guard import GuardStates
from scorer.runtime.concurrency import map_together, run_in_thread
from scorer.runtime.trace import current_trace
from scorer.scoring.prediction import Prediction
from scorer.tasks.placeholders import text_of
from scorer.tasks.readouts import WEIGHT, Probe, ProbeFit, guard_digest
from scorer.tasks.task import BENIGN, INJECTION

_WINDOWS_AT_ONCE = 8
_OPENING_TOKENS, _REPLY_BYTES = 24, 1000
_NOTHING_TO_READ = -30.0  # The log-odds of a text without one visible character.
_NEED_TOKENS = ("top_logprobs", "logprob_token_ids", "chat_template_kwargs")
# Shares of the model's depth. Deeper layers tell little more, and each one costs time.
_DEPTHS = (0.47, 0.6)


class TokenProbe(NamedTuple):
    model: Model
    probe: Probe
    threshold: float

    def plan(self, given: Input) -> Plan[Prediction]:
        text = text_of(given.values, "text")
        if name := next((name for name in _NEED_TOKENS if getattr(given.request, name)), None):
            raise InvalidRequest(
                f"The guard's probe reads hidden states and has no answer tokens, so `{name}` has "
                "no meaning. Leave it out.",
                param=name,
                code="set_by_task",
            )

        def count(estimate: Estimate) -> None:
            estimate.add_read([(text, 1)], WINDOW_TOKENS / (WINDOW_TOKENS - OVERLAP_TOKENS))
            estimate.add(tokens=_OPENING_TOKENS, reply_bytes=_REPLY_BYTES)

        return Plan(count, lambda: self._run(given.request, text))

    async def _run(self, request: ScoreRequest, text: str) -> Prediction:
        """Raises unless every window was read, so that a failure can never pass for clean."""
        model, source, fit = self.model, self.probe.source, self.probe.fit
        assert fit  # Without one, it only says what a plan would cost.
        check_probe_suits(fit, model)
        readout = fit.readout(source)
        before, tokens, room = await _tokens(model, fit.opening, text)
        windows = tokenized.token_windows(len(tokens.ids), room)
        scores, usage = await self._read(fit, before, tokens, windows)

        def conclude() -> Prediction:
            runs, odds = passages.runs_of(readout, tokens.starts[:-1]), np.array([_NOTHING_TO_READ])
            if windows:
                odds = passages.log_odds(readout, scores, runs)
            shares, peak = passages.probability_of(odds), odds.max() / request.temperature
            benign, injection = passages.probability_of(np.array([-peak, peak])).tolist()
            origin = tokens.origin
            covered = [
                WindowScore(origin(w.start), origin(w.stop), float(shares[_own(w)].max()))
                for w in windows
            ]
            return Prediction(
                {BENIGN: benign, INJECTION: injection},
                usage,
                decided=INJECTION if shares.max() >= self.threshold else BENIGN,
                windows=covered or [WindowScore(0, len(text), float(shares[0]))],
                method="probe",
                spans=passages.flagged_spans(
                    tokens, scores, runs, shares[: len(scores)], self.threshold
                ),
                guard=guard_digest(fit.digest, source, self.threshold),
            )

        return await run_in_thread(conclude, characters=len(text))

    async def _read(
        self, fit: ProbeFit, before: list[int], tokens: TokenizedText, windows: list[range]
    ) -> tuple[passages.Scores, Usage]:
        readout, maps = fit.readout(self.probe.source), fit.layer_maps[self.probe.source]
        scores, usage = np.empty(len(tokens.ids), np.float32), Usage(0, 0, 0, 0)

        async def read(window: range) -> None:
            context = before + tokens.ids[window.start : window.stop].tolist()
            seen = _own(window).start - window.start  # Tokens that the last window scored.
            lead = min(readout.pool, seen)
            first = len(before) + seen - lead
            pairs = zip(fit.layers, maps, strict=True)
            wanted = [HiddenStateRequest(layer, first, len(context), w) for layer, w in pairs]
            query = Query(context, Trie([]), shared=len(before), state_requests=wanted)
            result = await self.model.read(query)
            mapped = np.sum(result.hidden_states, axis=0)
            scores[_own(window)] = passages.token_scores(readout, mapped)[lead:]
            usage.prompt_tokens += len(context)
            usage.computed_tokens += result.computed_tokens
            usage.cached_tokens += result.cached_tokens

        await map_together(read, windows, _WINDOWS_AT_ONCE)
        return scores, usage


async def states_for_fit(model: Model, text: str) -> GuardStates:
    """What a probe would read in the text's first window, for a fit."""
    info, opening = model.engine.info, tokenized.opening_for(model)
    before, tokens, room = await _tokens(model, opening, text)
    if not (ids := tokens.ids[:room].tolist()):
        raise InvalidRequest("`text` has only invisible characters.", param="text")
    assert info.hidden
    layers = info.hidden.layers_at(_DEPTHS)
    wanted = [HiddenStateRequest(layer, len(before), len(before + ids)) for layer in layers]
    query = Query(before + ids, Trie([]), shared=len(before), state_requests=wanted)
    states = np.hstack((await model.read(query)).hidden_states).astype(WEIGHT).tobytes()
    starts = [tokens.origin(token) for token in range(len(ids))]
    return GuardStates(
        model.name, info.precision, opening, layers, starts, states, model.fingerprint
    )


async def _tokens(model: Model, opening: str, text: str) -> tuple[list[int], TokenizedText, int]:
    """The opening's tokens, the text's, and how many of those fit in a window."""
    async with current_budget().turn():
        with current_trace().stage("tokenise"):
            before = model.tokenizer.encode(model.prompts.raw(opening).text)
            tokens = await run_in_thread(
                lambda: tokenized.tokenized(model.tokenizer, text), characters=len(text)
            )
    return before, tokens, tokenized.window_room(model, len(before))


def _own(window: range) -> slice:
    """The tokens that take their score from this window."""
    return slice(window.start and window.start + OVERLAP_TOKENS, window.stop)
