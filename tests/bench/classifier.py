"""A classifier fitted on ten rows a label of Banking77, by the commands that a user would run.

python -m tests.bench.classifier quality DATA --model HuggingFaceTB/SmolLM2-360M-Instruct
python -m tests.bench.classifier speed DATA
python -m tests.bench.classifier precision DATA

DATA is a folder with banking77_train.jsonl, banking77_test.jsonl and out_of_scope.jsonl, whose
rows have `text` and, in the first two, `label`.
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
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from tests.support.server import SMOL, Server

FIGURES = ("accuracy", "ece", "coverage", "accuracy_when_answered")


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


def tfidf_accuracy(train, test):
    grams = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    fitted = make_pipeline(grams, LinearSVC(random_state=0))
    fitted.fit([row["text"] for row in train], [row["label"] for row in train])
    return fitted.score([row["text"] for row in test], [row["label"] for row in test])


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
@click.option("--test-rows", default=770)
def quality(data, model, url, draws, test_rows):
    test = held_back(data, test_rows)
    with bench(model, url) as (folder, url):
        for seed in range(draws):
            _, fitted = fit(folder, train := draw(data, seed), url)
            using = ["--task", fitted, "--url", url]
            found = json.loads(scorer("eval", write(folder / "test.jsonl", test), "--json", *using))
            strays = scorer("batch", data / "out_of_scope.jsonl", "-o", "-", *using).splitlines()
            declined = sum(json.loads(line)["abstained"] for line in strays) / len(strays)
            figures = {name: found[name] for name in FIGURES}
            figures |= {"declined": declined, "tfidf": tfidf_accuracy(train, test)}
            click.echo(f"draw {seed}: " + ", ".join(f"{k} {v:.4f}" for k, v in figures.items()))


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
