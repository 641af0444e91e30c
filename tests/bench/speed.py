"""`make bench`: scorer against its peers, in one run. Prints Markdown."""

import argparse
import os
from pathlib import Path

import torch

from tests.bench import features, other_models, scaling, shapes
from tests.bench.questions import questions_in
from tests.bench.workloads import WORKLOADS
from tests.support.server import SMOL, Server

PARTS = ["scaling", *WORKLOADS, "echo", "top", "job", "bfloat16", "models"]


def main():
    on_cpu = not torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--dtype", default="float32" if on_cpu else "bfloat16")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--arc", type=Path, help="ARC as JSON Lines. Default: made-up questions.")
    args = parser.parse_args()
    chosen, questions = set(args.only), questions_in(args.arc)
    flags = [f"--dtype={args.dtype}", *([] if on_cpu else ["--gpu-memory-utilization=0.2"])]
    print(f"{args.model}, {args.dtype}, {len(os.sched_getaffinity(0))} cores\n")

    if chosen - {"bfloat16", "models"}:
        # One after another: on a GPU, two engines must not size their caches at the same time.
        with Server(args.model, *flags) as ours:
            assert ours.url
            if "scaling" in chosen:  # First, while the service's peak memory is its starting one.
                scaling.report(ours)
            if workloads := [each for name, each in WORKLOADS.items() if name in chosen]:
                shapes.report(workloads, ours, args.dtype, on_cpu)
            if "top" in chosen:
                features.top_candidates(ours, questions)
            if chosen & {"echo", "job"}:
                with Server(args.model, *flags, "--no-tree-pass") as portable:
                    if "echo" in chosen:
                        features.echo(ours, portable, questions)
                    if "job" in chosen:
                        features.beside_a_job(ours, portable)
    if "bfloat16" in chosen and on_cpu:
        other_models.bfloat16(questions)
    if "models" in chosen and on_cpu:
        other_models.other_families()


if __name__ == "__main__":
    main()
