"""The hidden states that `scorer fit-guard` asks a service for."""

import numpy as np

from scorer.api import GuardStates
from scorer.concurrency import off_loop
from scorer.engine.interface import Query, Tap
from scorer.engine.trie import Trie
from scorer.errors import InvalidRequest
from scorer.guard.tokenized import opening_for, opening_ids, tokenized, window_room
from scorer.model import Model
from scorer.tasks.guard_probe import WEIGHT

# Shares of the model's depth. Deeper layers tell little more, and each one costs time.
_DEPTHS = (0.47, 0.6)


async def states_for_fit(model: Model, text: str) -> GuardStates:
    info = model.engine.info
    opening = opening_for(model)
    before = opening_ids(model.tokenizer, opening)
    room = window_room(model, len(before))
    assert info.hidden
    layers = sorted({max(round(info.hidden.layers * share), 1) for share in _DEPTHS})
    tokens = await off_loop(lambda: tokenized(model.tokenizer, text), characters=len(text))
    if not (ids := tokens.ids[:room].tolist()):
        raise InvalidRequest("`text` has only invisible characters.", param="text")
    taps = [Tap(layer, len(before), len(before) + len(ids)) for layer in layers]
    reading = await model.read(Query(before + ids, Trie([]), shared=len(before), taps=taps))
    return GuardStates(
        model=model.name,
        fingerprint=model.fingerprint,
        precision=info.precision,
        opening=opening,
        layers=layers,
        starts=[tokens.origin(token) for token in range(len(ids))],
        states=np.hstack(reading.tapped).astype(WEIGHT).tobytes(),
    )
