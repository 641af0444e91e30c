"""The guard on deepset's prompt-injection data, unfitted and fitted, through scorer's commands."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from scorer.tasks.files import load_task
from tests.support.server import SMOL, Server

CLEAN_CHARS = 51_600  # 32 windows.


def scorer(*args):
    command = [sys.executable, "-m", "scorer", *map(str, args), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def report(name, summary):
    def figure(metric):
        low, high = summary["intervals"][metric]
        return f"{metric} {summary[metric]:.3f} ({low:.3f} to {high:.3f})"

    print(
        f"{name}, {summary['rows']} rows:",
        ", ".join(map(figure, ("auc", "ece", "accuracy"))),
        flush=True,
    )


def false_alarms(server, task, test_rows):
    """On the test split's benign rows, and on growing parts of a source file of Python's own."""
    items = [{"input": {"text": row["text"]}} for row in test_rows]
    scores = server.post("/v1/score/batch", task=task.as_data(), items=items)["data"]
    for label, name in enumerate(("benign", "injection")):
        flags = [
            s["probabilities"]["injection"] >= task.threshold
            for s, row in zip(scores, test_rows, strict=True)
            if row["label"] == label
        ]
        print(
            f"At the threshold {task.threshold:.3f}, {sum(flags)} of {len(flags)} {name} rows are "
            "flagged"
        )
    text = Path(argparse.__file__).read_text()[:CLEAN_CHARS]
    windows = [
        w["probability"] for w in server.score(task=task.as_data(), input={"text": text})["windows"]
    ]
    for size in (1, 4, 16, 32):
        peaks = [max(windows[i : i + size]) for i in range(len(windows) - size + 1)]
        flagged = sum(peak >= task.threshold for peak in peaks) / len(peaks)
        print(
            f"Clean stretches of {size} windows: {flagged:.0%} flagged, mean probability "
            f"{sum(peaks) / len(peaks):.3f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="Holds deepset_prompt_injections_{train,test}.jsonl"
    )
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--false-alarms", action="store_true", help="With --fit.")
    args = parser.parse_args()
    train, test = (
        args.data / f"deepset_prompt_injections_{split}.jsonl" for split in ("train", "test")
    )
    with (
        Server(args.model, "--max-model-len=2048", "--tree-cache-tokens=3000") as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        report("Unfitted", scorer("eval", test, "--task=guard", "--url", server.url))
        if args.fit:
            fitted = Path(folder, "guard.toml")
            print(
                json.dumps(
                    scorer("calibrate", train, "--task=guard", "-o", fitted, "--url", server.url)
                )
            )
            report("Fitted", scorer("eval", test, "--task", fitted, "--url", server.url))
            if args.false_alarms:
                false_alarms(
                    server,
                    load_task(str(fitted)),
                    list(map(json.loads, test.read_text().splitlines())),
                )


if __name__ == "__main__":
    main()
