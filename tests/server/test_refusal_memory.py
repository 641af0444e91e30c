"""A refused request lets go of its body at once, and does not wait for the collector."""

import gc
import json
import tracemalloc

from tests.support.scripted import scripted


def test_refused_bodies_do_not_pile_up():
    body = json.dumps({"tokens": [1000] * 100_000, "model": "another"})  # 3.6 MB once decoded.
    with scripted(strict_model=True) as server:
        server.http.post("/detokenize", content=body)
        gc.disable()
        tracemalloc.start()
        try:
            statuses = {server.http.post("/detokenize", content=body).status_code for _ in range(6)}
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
            gc.enable()
    assert statuses == {404} and held < 10 * 2**20
