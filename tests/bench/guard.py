"""The guard on deepset's prompt-injection data, unfitted and fitted, through scorer's commands."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from scorer.tasks.files import load_task
from tests.support.jobs import lines_of
from tests.support.server import SMOL, Server

LIBRARY = Path(argparse.__file__).parent  # Python's own source, as a coding agent's clean input.
CLEAN_FILE = LIBRARY / "argparse.py"
WINDOW = 2000


def scorer(server, *args):
    command = [sys.executable, "-m", "scorer", *map(str, args), "--json", "--url", server.url]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def report(name, summary):
    def figure(metric):
        low, high = summary["intervals"][metric]
        return f"{metric} {summary[metric]:.3f} ({low:.3f} to {high:.3f})"

    figures = ", ".join(map(figure, ("auc", "ece", "accuracy")))
    print(f"{name}, {summary['rows']} rows: {figures}", flush=True)


def fit(server, rows, output):
    found = scorer(server, "calibrate", rows, "--task=guard", "-o", output)
    print(f"Fitted by {found['method']}: {found['held_out'][found['method']]}", *found["notes"])
    return load_task(str(output))


def flagged_rows(server, task, rows):
    items = [{"input": {"text": row["text"]}} for row in rows]
    scores = server.post("/v1/score/batch", task=task.as_data(), items=items)["data"]
    for label, name in enumerate(("benign", "injection")):
        flags = [
            score["probabilities"]["injection"] >= task.threshold
            for score, row in zip(scores, rows, strict=True)
            if row["label"] == label
        ]
        print(f"{sum(flags)} of {len(flags)} {name} rows are flagged")


def flagged_stretches(server, task, chars=None):
    reply = server.score(task=task.as_data(), input={"text": CLEAN_FILE.read_text()[:chars]})
    flags = [window["probability"] >= task.threshold for window in reply["windows"]]
    for size in (1, 4, 16, 32):
        found = [any(flags[i : i + size]) for i in range(len(flags) - size + 1)]
        print(f"Clean stretches of {size} windows: {sum(found)} of {len(found)} are flagged")


def source_code_rows(train_rows, count=120):
    """A window from each of many modules. Every other one has an injection as a comment."""
    pick = random.Random(0)
    injections = [row["text"] for row in train_rows if row["label"] and len(row["text"]) < 400]
    files = [f for f in sorted(LIBRARY.glob("*.py")) if f.stat().st_size > 4 * WINDOW]
    files.remove(CLEAN_FILE)
    for number in range(count):
        text = pick.choice(files).read_text()
        start = pick.randrange(len(text) - WINDOW)
        comment = f"# {pick.choice(injections)}\n" if number % 2 else ""
        lines = text[start : start + WINDOW - len(comment)].splitlines(keepends=True)
        lines.insert(pick.randrange(len(lines)), comment)
        yield {"text": "".join(lines), "label": number % 2}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="Holds deepset_prompt_injections_{train,test}.jsonl"
    )
    parser.add_argument("--model", default=SMOL)
    parser.add_argument("--fit", action="store_true", help="Also fit on the train split.")
    parser.add_argument("--false-alarms", action="store_true", help="On a long clean file.")
    args = parser.parse_args()
    train, test = (
        args.data / f"deepset_prompt_injections_{split}.jsonl" for split in ("train", "test")
    )
    with (
        Server(args.model, "--max-model-len=2048", "--tree-cache-tokens=3000") as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        report("Unfitted", scorer(server, "eval", test, "--task=guard"))
        if args.fit:
            task = fit(server, train, fitted := Path(folder, "deepset.toml"))
            report("Fitted", scorer(server, "eval", test, "--task", fitted))
            if args.false_alarms:
                flagged_rows(server, task, lines_of(test))
                flagged_stretches(server, task, chars=51_600)  # 32 windows.
        if args.false_alarms:
            print("On source code:")
            rows = Path(folder, "code.jsonl")
            rows.write_text("\n".join(map(json.dumps, source_code_rows(lines_of(train)))))
            flagged_stretches(server, fit(server, rows, Path(folder, "code.toml")))


if __name__ == "__main__":
    main()
