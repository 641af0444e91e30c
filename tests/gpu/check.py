"""`make gpu-check`: the GPU's kernels and graphs, checked as far as this machine allows."""

import argparse
import importlib
import subprocess
import sys
from importlib.metadata import PackageNotFoundError, version

import torch

from tests.gpu.interpreter import interpret

ON_CARD = torch.cuda.is_available()
PARTS = {
    "values": "values.check",
    "models": "whole.check",
    "launches": "launches.check_counts",
    "compilation": "launches.check_compilation",
    **({"speed": "speed.check"} if ON_CARD else {}),
}
INTERPRETED = () if ON_CARD else ("values", "models")


def run_here(part, quick):
    sys.modules["vllm"] = None  # The pass must not need it.
    torch.backends.cuda.enable_cudnn_sdp(False)  # As in vLLM.
    torch.backends.cudnn.allow_tf32 = False  # For the reference's convolution.
    if part in INTERPRETED:
        interpret()
    module, name = PARTS[part].split(".")
    failures = 0
    for line, passed in getattr(importlib.import_module(f"tests.gpu.{module}"), name)(quick):
        print("ok    " if passed else "FAILED", line, flush=True)
        failures += not passed
    return failures


def has_vllm():
    try:
        return bool(version("vllm"))  # The CPU build has another name.
    except PackageNotFoundError:
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS)
    parser.add_argument("--quick", action="store_true")
    args = parser.parse_args()
    if args.only and len(args.only) == 1:
        return run_here(args.only[0], args.quick)
    device = torch.cuda.get_device_name() if ON_CARD else "No card, so Triton's interpreter"
    print(device, *(f"{n} {version(n)}" for n in ("torch", "triton", "transformers")), sep=", ")
    # Triton settles on import whether it interprets, so each part has a process.
    quick = ["--quick"] * args.quick
    commands = {part: [__spec__.name, "--only", part, *quick] for part in args.only or PARTS}
    if ON_CARD and has_vllm() and not args.only:
        workloads = "guard", "choices", "labels", "menu", "document"
        commands["beside vLLM's server"] = ["tests.bench.speed", "--only", *workloads]
    failures = 0
    for part, command in commands.items():
        print(f"\n# {part}", flush=True)
        failures += bool(subprocess.call([sys.executable, "-m", *command]))
    return failures


if __name__ == "__main__":
    sys.exit(bool(main()))
