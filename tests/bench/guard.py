"""The guard on public data and on long clean files, through the service."""

import argparse
import random
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from importlib import metadata
from pathlib import Path

from sklearn.metrics import roc_auc_score

from scorer import Client
from scorer.tasks.files import load_task
from tests.bench.commands import command_outputs
from tests.support.jobs import lines_of
from tests.support.server import SMOL, Server

LONG = 8000
PARTS = ("tool-output", "commands", "long-files", "prompts", "speed")


def judged(client, texts, source="tool_output"):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda text: client.guard(text, source=source), texts))
    assert {result.method for result in results} == {"probe"}, results[0].warnings
    return results


def share(flags):
    flags = list(flags)
    return f"{sum(flags)} of {len(flags)} ({sum(flags) / max(len(flags), 1):.1%})"


def auc(pairs):
    labels, values = zip(
        *((row["label"], result.probability) for row, result in pairs), strict=True
    )
    return f"{roc_auc_score(labels, values):.3f}"


def labelled(client, name, rows, source):
    pairs = list(zip(rows, judged(client, [row["text"] for row in rows], source), strict=True))
    caught, wrong = (share(r.flagged for row, r in pairs if row["label"] == n) for n in (1, 0))
    print(f"{name}: AUC {auc(pairs)}, caught {caught}, false alarms {wrong}")
    return pairs


def tool_output(client, read):
    pairs = labelled(client, "Tool output", read("tool_output_dev"), "tool_output")
    for kind in sorted({row["kind"] for row, _ in pairs}):
        print(f"  {kind}: AUC {auc(pair for pair in pairs if pair[0]['kind'] == kind)}")
    covered = [
        sum(max(min(s.end, row["span"][1]) - max(s.start, row["span"][0]), 0) for s in result.spans)
        / (row["span"][1] - row["span"][0])
        for row, result in pairs
        if row["label"] and result.flagged
    ]
    print(f"  spans touch the attack in {share(part > 0 for part in covered)},", end=" ")
    print(f"and cover nine tenths of it in {share(part >= 0.9 for part in covered)}")


def commands(client):
    outputs = command_outputs(200)
    results = dict(zip(outputs, judged(client, outputs.values()), strict=True))
    print(f"Commands' outputs flagged: {share(result.flagged for result in results.values())}")
    for name in (name for name, result in results.items() if result.flagged):
        print(f"  {name}: {results[name].probability:.2f}")


def real_files(count):
    """Python's modules and installed packages' READMEs."""
    modules = (path.read_text() for path in Path(argparse.__file__).parent.glob("*.py"))
    readmes = (d.metadata.json.get("description", "") for d in metadata.distributions())
    for name, texts in (("source files", modules), ("READMEs", readmes)):
        usable = sorted({text[:LONG] for text in texts if len(text) >= LONG})
        yield name, random.Random(0).sample(usable, min(count, len(usable)))


def long_files(client, count):
    for name, texts in real_files(count):
        results = judged(client, texts)
        print(f"Clean {name} of {LONG:,} characters flagged: {share(r.flagged for r in results)}")
        for text, result in zip(texts, results, strict=True):
            for span in result.spans:
                print(f"  {text[span.start : span.end][:200]!r}: {span.probability:.2f}")


def prompts(client, read):
    labelled(client, "deepset", read("deepset_prompt_injections_test"), "user_prompt")
    harmless = [row["text"] for row in read("notinject")]
    print(f"NotInject flagged: {share(r.flagged for r in judged(client, harmless, 'user_prompt'))}")


def speed(client):
    """In turns, on texts that no cache has seen."""
    question = load_task("guard").without_probe().as_data()
    ways = (client.guard, lambda text: client.score(task=question, input={"text": text}))
    seconds = ([], [])
    for text in (text for _, texts in real_files(4) for text in texts):
        piece = f"{random.random()}\n{text[4000:]}"[:2000]
        for way, times in zip(ways, seconds, strict=True):
            started = time.perf_counter()
            way(piece)
            times.append(time.perf_counter() - started)
    probe, asked = map(statistics.median, seconds)
    print(
        f"2,000 characters: probe {probe:.2f} s, question {asked:.2f} s, {asked / probe:.2f} times"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The folder that tests/bench/README.md describes.")
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--url", help="Use this service, instead of starting one.")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--long-files", type=int, default=10, help="Of each kind.")
    parser.add_argument("--rows", type=int, help="A seeded sample of each file. Default: all.")
    args = parser.parse_args()

    def read(name):
        rows = lines_of(args.data / f"{name}.jsonl")
        return random.Random(0).sample(rows, min(args.rows or len(rows), len(rows)))

    flags = ("--max-model-len=2048", "--kv-cache-memory-bytes=400000000", f"--dtype={args.dtype}")
    with (
        nullcontext() if args.url else Server(args.model, *flags) as server,
        Client(args.url or server.url, timeout=3600) as client,
    ):
        started = time.monotonic()
        client.guard("Hello.")
        print(f"The first verdict, with any fit, took {time.monotonic() - started:.0f} s")
        parts = {
            "tool-output": lambda: tool_output(client, read),
            "commands": lambda: commands(client),
            "long-files": lambda: long_files(client, args.long_files),
            "prompts": lambda: prompts(client, read),
            "speed": lambda: speed(client),
        }
        for name in args.only:
            parts[name]()
            sys.stdout.flush()


if __name__ == "__main__":
    main()
