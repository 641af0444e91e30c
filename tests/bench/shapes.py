"""The five shapes of request, against vLLM's server, transformers and ONNX Runtime."""

import os
import re
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from tests.bench.peers import InProcess, Scorer, VllmClient, VllmServer, peak_gib
from tests.bench.products import Products
from tests.bench.shared_prefix import SharedPrefix
from tests.bench.workloads import SETTLE, floor, header, lead, p50, row, timed
from tests.support.reference import TOLERANCE, FileTokenizer

CLIENTS = 32
CROWD_REQUESTS = {"guard": 128, "choices": 128, "labels": 32, "menu": 32, "document": 8}
LIGHT = ("guard", "choices")
PEERS = ("vllm", "transformers", "ONNX Runtime")


def alone(workload, contestants, products, tolerance):
    """The contestants take turns on the same requests, so that noise hits them alike."""
    seconds, gap, ratios = defaultdict(list), 0.0, []
    for turn in range(-1, workload.samples[0]):  # Turn -1 warms up.
        request, answers, spent = workload.request(), {}, {}
        first, second, *others = contestants.items()
        # Whoever follows the last turn's heavy work is slowed by it, so the two alternate.
        for name, contestant in [*((first, second) if turn % 2 else (second, first)), *others]:
            if name == "vllm" and not (0 <= turn < workload.samples[1] or workload.name in LIGHT):
                continue
            prepared = contestant.prepare(request)
            time.sleep(SETTLE)
            spent[name], answers[name] = timed(contestant, prepared)
        gaps = {n: np.abs(np.subtract(a, answers["scorer"])).max() for n, a in answers.items()}
        gap = max(gap, *gaps.values())
        assert gap <= tolerance, f"The answers differ by {gaps} on {request}"
        ours = contestants["scorer"]
        usage, timing = ours.reply["usage"], ours.http.headers["server-timing"]
        read = floor(ours.reply, usage["prompt_tokens"]) + 1
        # The best of two, since the first pays for the pages that a peer has just given back.
        spent["products"] = min(timed(products, usage["computed_tokens"], read)[0] for _ in (1, 2))
        spent["outside"] = (
            spent["scorer"] - float(re.search(r"engine;dur=([\d.]+)", timing)[1]) / 1e3
        )
        if turn >= 0:
            ratios.append(usage["computed_tokens"] / floor(ours.reply, workload.preamble))
            for name, value in spent.items():
                seconds[name].append(value)
    return seconds, gap, max(ratios)


def crowd(workload, new_client):
    """Requests a second from 32 clients."""
    local, preparer = threading.local(), new_client()
    prepared = [preparer.prepare(workload.request()) for _ in range(CROWD_REQUESTS[workload.name])]

    def send(request):
        if not hasattr(local, "client"):
            local.client = new_client()
        local.client(request)

    with ThreadPoolExecutor(CLIENTS) as pool:
        return len(prepared) / timed(lambda: list(pool.map(send, prepared)))[0]


def report(workloads, server, dtype, on_cpu):
    tolerance, details = TOLERANCE if dtype == "float32" else 0.5, []
    with VllmServer(server.model, dtype, on_cpu) as vllm:
        model = AutoModelForCausalLM.from_pretrained(server.model, dtype=getattr(torch, dtype))
        tokenizer, model = FileTokenizer(server.model), model.to("cpu" if on_cpu else "cuda")
        local, products = {"transformers": SharedPrefix(model)}, Products(model)
        if on_cpu and dtype == "float32":
            from tests.bench.onnx_peer import OnnxRuntime  # Only `make bench` installs it.

            local["ONNX Runtime"] = OnnxRuntime(model)
        peers = ["vllm", *local]
        vllm.wait()
        clients = {
            "scorer": lambda: Scorer(server.url),
            "vllm": lambda: VllmClient(vllm.url, tokenizer),
        }
        header("Workload", "p50 ms", "p95 ms", *(f"{name}: p50, lead (target)" for name in peers))
        for workload in workloads:
            contestants = {name: new() for name, new in clients.items()}
            for name, scoring in local.items():
                scoring.preamble = workload.preamble
                contestants[name] = InProcess(scoring, tokenizer)
            seconds, gap, token_ratio = alone(workload, contestants, products, tolerance)
            ours = seconds["scorer"]
            leads = (
                f"{p50(seconds[name])}, {lead(seconds[name], ours, target)}"
                for name, target in zip(PEERS, workload.targets, strict=True)
                if name in peers
            )
            row(workload.name, p50(ours), f"{1000 * np.percentile(ours, 95):,.0f}", *leads)
            crowded = [name for name in clients if name != "vllm" or workload.name in LIGHT]
            details.append(
                (
                    workload.name,
                    f"{gap:.1e}",
                    f"{token_ratio:.2f}",
                    f"{1000 * median(seconds['outside']):.1f}",
                    f"{median(seconds['products']) / median(ours):.0%}",
                    " / ".join(f"{crowd(workload, clients[name]):.2f}" for name in crowded),
                )
            )
        header(
            "Workload",
            "Largest logprob gap",
            "Tokens / floor",
            "ms outside the engine",
            "Share of the product rate",
            "Req/s at 32 clients: scorer / vLLM",
        )
        for cells in details:
            row(*cells)
        ours, theirs = (peak_gib(each.process.pid) for each in (server, vllm))
        print(
            f"\nPeak host memory, GiB: scorer {ours:.1f}, vllm {theirs:.1f}, "
            f"the benchmark with the other peers {peak_gib(os.getpid()) - ours - theirs:.1f}"
        )
