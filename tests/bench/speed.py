"""`make bench`: scorer against vLLM's own server and transformers, in one run. Prints Markdown."""

import argparse
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import mean, median

import numpy as np
import torch

from tests.bench import scaling
from tests.bench.peers import Scorer, Transformers, VllmClient, VllmServer, peak_gib
from tests.bench.workloads import WORKLOADS, floor, timed
from tests.support.reference import TOLERANCE
from tests.support.server import SMOL, Server

CLIENTS = 32
CROWD_REQUESTS = {"guard": 128, "choices": 256, "labels": 32, "menu": 32, "document": 32}
LIGHT = ("guard", "choices")
SETTLE = 0.05  # Seconds for the last contestant's threads to stop spinning.


def alone(workload, contestants, tolerance):
    """The contestants take turns on the same requests, so that noise hits them alike."""
    seconds = {name: [] for name in contestants}
    gap, ratios, outside = 0.0, [], []
    for turn in range(-1, workload.samples[0]):  # Turn -1 warms up.
        request, answers = workload.request(), {}
        for name, contestant in contestants.items():
            if name == "vllm" and not (0 <= turn < workload.samples[1] or workload.name in LIGHT):
                continue
            prepared = contestant.prepare(request)
            time.sleep(SETTLE)
            spent, answers[name] = timed(contestant, prepared)
            if turn >= 0:
                seconds[name].append(spent)
        gap = max(gap, *(np.abs(np.subtract(a, answers["scorer"])).max() for a in answers.values()))
        if turn >= 0:
            ours = contestants["scorer"]
            ratios.append(
                ours.reply["usage"]["computed_tokens"] / floor(ours.reply, workload.preamble)
            )
            engine = float(re.search(r"engine;dur=([\d.]+)", ours.http.headers["server-timing"])[1])
            outside.append(1000 * seconds["scorer"][-1] - engine)
    assert gap <= tolerance, f"The answers on {workload.name} differ by {gap}"
    return seconds, gap, max(ratios), median(outside)


def crowd(workload, new_client, requests):
    """Requests a second from 32 clients, and the clients' replies."""
    local, replies, preparer = threading.local(), [], new_client()
    prepared = [preparer.prepare(workload.request()) for _ in range(requests)]

    def send(request):
        if not hasattr(local, "client"):
            local.client = new_client()
        local.client(request)
        replies.append(getattr(local.client, "reply", None))

    with ThreadPoolExecutor(CLIENTS) as pool:
        spent, _ = timed(lambda: list(pool.map(send, prepared)))
    return requests / spent, replies


def matrix_rate(model):
    """Operations a second on a large square product: the median of 15."""
    square = torch.randn(2048, 2048, dtype=model.dtype, device=model.device)
    return 2 * 2048**3 / median(timed(lambda: (square @ square)[0, 0].item())[0] for _ in range(15))


def arithmetic(model, replies):
    """Operations in the linear layers that the replies needed; attention is not counted."""
    head = model.get_output_embeddings().weight.numel()
    body = sum(m.weight.numel() for m in model.modules() if isinstance(m, torch.nn.Linear)) - head
    rows_read = sum(floor(reply, reply["usage"]["prompt_tokens"]) + 1 for reply in replies)
    return 2 * (
        body * sum(reply["usage"]["computed_tokens"] for reply in replies) + head * rows_read
    )


def compare(workload, server, vllm, local, tolerance):
    local.preamble = workload.preamble
    clients = {
        "scorer": lambda: Scorer(server.url),
        "vllm": lambda: VllmClient(vllm.url, local.tokenizer),
    }
    contestants = {name: new() for name, new in clients.items()} | {"transformers": local}
    seconds, gap, token_ratio, outside = alone(workload, contestants, tolerance)
    rate_before = matrix_rate(local.model)
    rate, replies = crowd(workload, clients["scorer"], CROWD_REQUESTS[workload.name])
    machine = mean((rate_before, matrix_rate(local.model)))
    rates = {"scorer": f"{rate:.2f}"}
    if workload.name in LIGHT:
        rates["vllm"] = f"{crowd(workload, clients['vllm'], 64)[0]:.2f}"
    targets = dict(zip(("vllm", "transformers"), workload.targets, strict=True))
    for name, spent in seconds.items():
        p50, p95 = 1000 * np.percentile(spent, (50, 95))
        verdict = ""
        if name in targets:
            ratio = median(spent) / median(seconds["scorer"])
            verdict = (
                f"{ratio:.2f}x ({targets[name]}x{'' if ratio >= targets[name] else ', MISSED'})"
            )
        cells = (
            workload.name,
            name,
            len(spent),
            f"{p50:.0f}",
            f"{p95:.0f}",
            f"{1 / mean(spent):.2f}",
            rates.get(name, ""),
            verdict,
        )
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    achieved = arithmetic(local.model, replies) * rate / len(replies)
    return (
        f"| {workload.name} | {gap:.1e} | {token_ratio:.2f} | {outside:.1f} | "
        f"{achieved / 1e9:.0f} of {machine / 1e9:.0f} ({achieved / machine:.0%}) |"
    )


def main():
    on_cpu = not torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--dtype", default="float32" if on_cpu else "bfloat16")
    parser.add_argument("--only", nargs="+", choices=[*WORKLOADS, "scaling"])
    args = parser.parse_args()
    chosen = args.only or [*WORKLOADS, "scaling"]
    tolerance = TOLERANCE if args.dtype == "float32" else 0.5
    flags = [f"--dtype={args.dtype}", *([] if on_cpu else ["--gpu-memory-utilization=0.3"])]
    print(f"{args.model}, {args.dtype}, {len(os.sched_getaffinity(0))} cores\n")

    with Server(args.model, *flags) as server:
        if "scaling" in chosen:  # First, while the service's peak memory is still its starting one.
            scaling.report(server)
        if not (workloads := [WORKLOADS[name] for name in chosen if name in WORKLOADS]):
            return
        assert server.url  # On a GPU, two engines must not size their caches at the same time.
        with VllmServer(args.model, args.dtype, on_cpu) as vllm:
            local = Transformers(args.model, args.dtype, "cpu" if on_cpu else "cuda")
            vllm.wait()
            print(
                "| workload | system | n | p50 ms | p95 ms | req/s, 1 client | req/s, 32 clients "
                "| scorer's lead (target) |"
            )
            print("|---" * 8 + "|")
            details = [compare(workload, server, vllm, local, tolerance) for workload in workloads]
            print(
                "\n| workload | largest logprob gap | tokens / floor | ms outside the engine | "
                "GFLOP/s at 32 clients |"
            )
            print("|---" * 5 + "|", *details, sep="\n")
            ours, theirs = peak_gib(server.process.pid), peak_gib(vllm.process.pid)
            print(
                f"\nPeak host memory, GiB: scorer {ours:.1f}, vllm {theirs:.1f}, "
                f"transformers {peak_gib(os.getpid()) - ours - theirs:.1f}"
            )


if __name__ == "__main__":
    main()
