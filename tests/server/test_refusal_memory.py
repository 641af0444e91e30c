"""A refused request lets go of its body at once, and does not wait for the collector."""

import gc
import json
import tracemalloc

from scorer.errors import Overloaded
from scorer.server.gate import Gate
from tests.support.scripted import scripted


def full():
    raise Overloaded("The service is full.")


def test_refused_bodies_do_not_pile_up(monkeypatch):
    """The service fills up while each body is on its way, so the 429 follows the decoding."""
    monkeypatch.setattr(Gate, "_place", lambda gate: full())
    body = json.dumps({"tokens": [1000] * 100_000})  # 3.6 MB once decoded.
    with scripted() as server:
        server.http.post("/detokenize", content=body)
        gc.disable()
        tracemalloc.start()
        try:
            statuses = {server.http.post("/detokenize", content=body).status_code for _ in range(6)}
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
            gc.enable()
    assert statuses == {429} and held < 10 * 2**20
