"""77 labels on each upstream, beside the built-in engine. One server runs at a time.

python -m tests.bench.upstream [--only llama vllm built-in] [--samples 3]
"""

import argparse
import tempfile
from statistics import median

import numpy as np

from tests.bench.peers import Scorer, VllmClient, VllmServer
from tests.bench.workloads import WORKLOADS, floor, timed
from tests.support.reference import TOLERANCE, FileTokenizer
from tests.support.server import SMOL, Server
from tests.support.upstreams import llama_server_in, scorer_on

LABELS = WORKLOADS["labels"]


def measure(title, service, samples, echo=None):
    """With `echo`, the two take turns on the same requests."""
    ours, rows, echoes = Scorer(service.url), [], []
    ours(LABELS.request() | {"candidates": [" red card", " blue ink"]})  # Warms up.
    for _ in range(samples):
        request = LABELS.request()
        seconds, values = timed(ours, request)
        computed = ours.reply["usage"]["computed_tokens"]
        rows.append((1000 * seconds, computed, computed / floor(ours.reply)))
        if echo:
            context, candidates = prepared = echo.prepare(request)
            seconds, theirs = timed(echo, prepared)
            assert np.abs(np.subtract(values, theirs)).max() <= TOLERANCE
            computed = sum(len(context) + len(tokens) for tokens in candidates)
            echoes.append((1000 * seconds, computed, computed / floor(ours.reply)))
    for name, figures in ((title, rows), ("one `echo` prompt for each label, on vLLM", echoes)):
        if figures:
            ms, tokens, ratio = map(median, zip(*figures, strict=True))
            print(f"| {name} | {ms:,.0f} | {tokens:,.0f} | {ratio:.2f} |", flush=True)


def on_llama(samples):
    with (
        tempfile.TemporaryDirectory() as folder,
        llama_server_in(folder) as upstream,
        scorer_on(upstream.url, f"--upstream-api-key={upstream.key}") as service,
    ):
        measure("scorer on llama-server", service, samples)


def on_vllm(samples):
    with VllmServer(SMOL, "float32", on_cpu=True) as upstream:
        upstream.wait()
        with scorer_on(upstream.url) as service:
            echo = VllmClient(upstream.url, FileTokenizer(SMOL))
            measure("scorer on vLLM", service, samples, echo)


def built_in(samples):
    with Server(SMOL, "--kv-cache-memory-bytes=400000000") as service:
        measure("the built-in engine", service, samples)


def main():
    parts = {"llama": on_llama, "vllm": on_vllm, "built-in": built_in}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--samples", type=int, default=3)
    args = parser.parse_args()
    print("| 77 labels after 45 new tokens | p50 ms | Tokens computed | Times the floor |")
    print("|---|---|---|---|")
    for name in args.only:
        parts[name](args.samples)


if __name__ == "__main__":
    main()
