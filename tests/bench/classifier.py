"""Classifiers that are fitted on a few rows of Banking77 and NLU++, beside sentence encoders.

python -m tests.bench.classifier quality DATA --model HuggingFaceTB/SmolLM2-360M-Instruct
python -m tests.bench.classifier tags DATA
python -m tests.bench.classifier speed DATA
python -m tests.bench.classifier precision DATA

DATA is a folder with banking77_train.jsonl, banking77_test.jsonl and out_of_scope.jsonl, whose
rows have `text` and, in the first two, `label`. nlupp_banking.jsonl has `text`, `tags` and `fold`.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import click
import numpy as np
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from scorer import Classifier
from scorer.evaluation.metrics import ece
from tests.bench import encoders
from tests.support.server import SMOL, Server


def read(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def draw(data, seed):
    by_label = defaultdict(list)
    for row in read(data / "banking77_train.jsonl"):
        by_label[row["label"]].append(row)
    lot = random.Random(seed)
    return [row for label in sorted(by_label) for row in lot.sample(by_label[label], 10)]


def held_back(data, count):
    return random.Random(0).sample(read(data / "banking77_test.jsonl"), count)


def column(rows, name="text"):
    return [row[name] for row in rows]


def show(name, figures):
    click.echo(f"{name}: " + ", ".join(f"{key} {value:.4f}" for key, value in figures.items()))


def scorer(*args):
    command = [sys.executable, "-m", "scorer", *map(str, args)]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True).stdout


def fit(folder, rows, url, *flags):
    train, task, fitted = write(folder / "train.jsonl", rows), folder / "a.toml", folder / "b.toml"
    scorer("init", train, "-o", task, "--overwrite")
    options = ["--task", task, "--target-accuracy=0.95", "--overwrite", "--url", url, *flags]
    click.echo(scorer("calibrate", train, "-o", fitted, *options), err=True)
    return task, fitted


@contextmanager
def bench(model, url, *flags):
    with tempfile.TemporaryDirectory() as folder:
        if url:
            yield Path(folder), url
            return
        with Server(model, "--kv-cache-memory-bytes=800000000", *flags) as server:
            yield Path(folder), server.url


def options(command):
    command = click.option("--url", help="Use this service, and start none.")(command)
    command = click.option("--model", default=SMOL)(command)
    return click.argument("data", type=click.Path(exists=True, path_type=Path))(command)


@click.group(help=__doc__)
def main():
    pass


@main.command()
@options
@click.option("--draws", default=3)
@click.option("--test-rows", default=3080)
@click.option("--unlabelled", default=10_000, help="Other training rows, without their labels.")
@click.option("--scores", type=Path, help="Keep the model's answers here.")
@click.option("--peers/--no-peers", default=True)
def quality(data, model, url, draws, test_rows, unlabelled, scores, peers):
    test, strays = held_back(data, test_rows), column(read(data / "out_of_scope.jsonl"))
    texts, gold = column(test), np.array(column(test, "label"))
    pool = random.Random(0).sample(column(read(data / "banking77_train.jsonl")), unlabelled)
    found = defaultdict(list)
    with bench(model, url) as (_, url):
        classifier = Classifier(url, target_accuracy=0.95, scores=scores)
        for train in (draw(data, seed) for seed in range(draws)):
            given = column(train), column(train, "label")
            for name, others in (("labelled rows alone", None), ("with unlabelled rows", pool)):
                shares = classifier.fit(*given, unlabelled=others).predict_proba(texts)
                right = classifier.classes_[shares.argmax(axis=1)] == gold
                answered = ~classifier.abstains(texts)
                figures = {
                    "accuracy": right.mean(),
                    "ece": ece(shares.max(axis=1), right),
                    "coverage": answered.mean(),
                    "accuracy_when_answered": right[answered].mean(),
                    "declined": classifier.abstains(strays).mean(),
                }
                found[name].append(figures)
                show(name, figures)
            for name in encoders.ENCODERS * peers:
                right = encoders.predicted_labels(name, *given, texts) == gold
                found[name].append({"accuracy": right.mean()})
    for name, each in found.items():
        show(f"Mean, {name}", {key: np.mean(column(each, key)) for key in each[0]})


@main.command()
@options
@click.option("--peers/--no-peers", default=True)
def tags(data, model, url, peers):
    """By the commands that a user would run."""
    rows = read(data / "nlupp_banking.jsonl")
    train, test = [r for r in rows if r["fold"] < 4], [r for r in rows if r["fold"] >= 10]
    with bench(model, url) as (folder, url):

        def fitted(name, rows, flag, *fitting):
            file, task = write(folder / f"{name}.jsonl", rows), folder / f"{name}.toml"
            scorer("init", file, "-o", folder / "first.toml", "--overwrite", flag)
            options = ["--task", folder / "first.toml", "--url", url, *fitting]
            click.echo(scorer("calibrate", file, "-o", task, *options), err=True)
            return ["--task", task, "--url", url]

        many, file = fitted("tags", train, "--tags=tags"), write(folder / "test.jsonl", test)
        figures = json.loads(scorer("eval", file, "--json", *many))["outputs"]["tags"]
        show(model, {name: figures[name] for name in ("micro_f1", "macro_f1")})
        labelled = [row | {"label": "card" in row["tags"]} for row in train[:60]]
        one = fitted("one", labelled, "--label=label", "--method=hidden")
        few = write(folder / "few.jsonl", [row for row in rows if row["fold"] == 5])
        for name, using in ((f"{len(figures['labels'])} tags", many), ("One label", one)):
            lines = scorer("batch", few, "-o", "-", *using).splitlines()
            usage = [json.loads(line)["usage"] for line in lines]
            show(name, {"computed tokens a row": np.mean(column(usage, "computed_tokens"))})
    binary = MultiLabelBinarizer().fit(column(rows, "tags"))
    flags, gold = (binary.transform(column(part, "tags")) for part in (train, test))
    for name in encoders.ENCODERS * peers:
        both = encoders.predicted_tags(name, column(train), flags, column(test))
        for how, chosen in zip(("one threshold", "a threshold for each tag"), both, strict=True):
            f1 = {f"{a}_f1": f1_score(gold, chosen, average=a) for a in ("micro", "macro")}
            show(f"{name}, {how}", f1)


@main.command()
@options
@click.option("--rows-a-label", default=2, help="To fit on. It does not change the speed.")
@click.option("--rows", "counts", nargs=2, default=(60, 600), help="Before and after the fit.")
def speed(data, model, url, rows_a_label, counts):
    """A job's time includes starting the command, and reading and writing its files."""
    train = [row for index, row in enumerate(draw(data, 0)) if index % 10 < rows_a_label]
    test = held_back(data, sum(counts))
    with bench(model, url) as (folder, url):
        tasks = fit(folder, train, url, "--method=hidden")
        parts = test[: counts[0]], test[counts[0] :]
        for name, task, rows in zip(("before", "after"), tasks, parts, strict=True):
            file, started = write(folder / "rows.jsonl", rows), time.perf_counter()
            lines = scorer("batch", file, "--task", task, "-o", "-", "--url", url).splitlines()
            rate = len(rows) / (time.perf_counter() - started)
            tokens = sum(json.loads(line)["usage"]["computed_tokens"] for line in lines) / len(rows)
            click.echo(f"{name} the fit: {rate:.1f} rows a second, {tokens:.0f} tokens a row")


@main.command()
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.option("--model", default=SMOL)
@click.option("--test-rows", default=770)
def precision(data, model, test_rows):
    """One fit in float32, served in that and in the two half precisions."""
    test, first = held_back(data, test_rows), None
    with tempfile.TemporaryDirectory() as kept:
        file = write(Path(kept, "test.jsonl"), test)
        for dtype in ("float32", "bfloat16", "float16"):
            with bench(model, None, f"--dtype={dtype}") as (_, url):
                if first is None:
                    _, fitted = fit(Path(kept), draw(data, 0), url)
                lines = scorer("batch", file, "--task", fitted, "-o", "-", "--url", url)
            rows = [json.loads(line) for line in lines.splitlines()]
            first = first or rows
            pairs = zip(rows, test, strict=True)
            right = [r["choice"] == given["label"] for r, given in pairs if not r["abstained"]]
            changed = (
                f"{sum(a[name] != b[name] for a, b in zip(rows, first, strict=True))} in `{name}`"
                for name in ("choice", "abstained")
            )
            click.echo(f"{dtype}: {sum(right)} right of {len(right)} answered", nl=False)
            click.echo(f"; rows that differ from float32: {', '.join(changed)}")


if __name__ == "__main__":
    main()
