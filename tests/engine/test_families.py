"""Each family of models takes the tree pass, and matches transformers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.bench.workloads import floor
from tests.support import families
from tests.support.drift import scored_gaps, vllm_gaps
from tests.support.reference import TOLERANCE, Reference
from tests.support.server import ForkedServer
from tests.support.texts import intent_labels, words
from tests.support.tiny_models import small_tokenizer

pytestmark = pytest.mark.sweep

PREAMBLE = words(300, "preamble")  # Past every window but one, and several passes long.
LABELS = [f" {label}" for label in intent_labels()]
# The two paths round at different places, so either may be a little ahead.
TIE = 1.1
SHARED_OUT = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in families.SHAPES]


@pytest.fixture(scope="module", params=SHARED_OUT)
def family(request, tmp_path_factory):
    served, plain = families.build(
        request.param, tmp_path_factory.mktemp("family"), small_tokenizer()
    )
    flags = ["--kv-cache-memory-bytes=200000000", "--pass-tokens=96", "--tree-cache-tokens=8000"]
    with ForkedServer(served, *flags, "--max-model-len=2048") as server:
        # transformers' default attention leaves a soft cap out.
        yield server, Reference(str(plain), attn_implementation="eager")


def score(server, prompt, candidates=LABELS):
    body = {"prompt": prompt, "candidates": candidates, "separator": ""}
    response = server.http.post("/v1/score", json=body)
    assert response.status_code == 200, response.text
    assert 'path;desc="tree"' in response.headers["server-timing"], server.log
    return response.json()


def test_it_matches_transformers(family):
    """Cold, parting from a stored prompt, repeated, past the long window, and in a crowd."""
    server, reference = family
    alone = ["Short", *(PREAMBLE + words(9, n) for n in (1, 2, 3, 3)), PREAMBLE + words(120, 4)]
    crowd = [words(40, "crowd") + words(5 + 7 * n, n) for n in range(8)]
    prompts = alone + crowd

    def ask(number):
        # Some labels go on for long. Over the labels alone, chance moves the mean gap by a tenth.
        longer = [label + words(24, f"{number}{label}") for label in LABELS[number % 11 :: 11]]
        return score(server, prompts[number], LABELS + longer)

    replies = [ask(number) for number in range(len(alone))]
    assert replies[4]["usage"]["cached_tokens"] >= 300
    with ThreadPoolExecutor(len(crowd)) as pool:
        replies += pool.map(ask, range(len(alone), len(prompts)))

    exact = server.http.get("/v1/models").json()["data"][0]["precision"] == "float32"
    ours, vllms = [], []
    for prompt, reply in zip(prompts, replies, strict=True):
        context = reference.tokenizer.encode(prompt)
        for entry in reply["candidates"][len(LABELS) :]:
            ours += scored_gaps(reference, context, entry)
            if not exact:
                vllms += vllm_gaps(server, reference, context, entry)
    print("mean gap", np.abs(ours).mean(), "largest", np.abs(ours).max(), np.abs(vllms or 0).mean())
    if exact:
        assert np.abs(ours).max() <= TOLERANCE
    else:
        assert np.abs(ours).mean() <= TIE * np.abs(vllms).mean() < 0.05


def test_a_crowd_behind_a_preamble_computes_the_floor(family):
    server, preamble = family[0], words(300, "another")
    score(server, preamble + words(45, "first"))
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda n: score(server, preamble + words(45, n)), range(16)))
    assert max(r["usage"]["computed_tokens"] / floor(r, 300) for r in replies) <= 1.15
