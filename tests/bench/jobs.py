"""A job's throughput against the service's best on the same rows, and a job's memory.

python -m tests.bench.jobs throughput
python -m tests.bench.jobs memory
"""

import asyncio
import csv
import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

import click
import httpx
import pyarrow.csv
import pyarrow.parquet

from scorer.runtime.concurrency import map_together
from scorer.tasks.files import load_task
from tests.support.jobs import EXAMPLES, SENTIMENT, command, peak_megabytes, write_reviews
from tests.support.server import SMOL, Server
from tests.support.stand_in import StandIn

SHAPES = [(1, 64), (16, 4), (64, 4), (1024, 1)]  # Rows in a batch, and batches in flight.


def reviews(count):
    """Shuffled words, so that rows share little more than the task's own prefix."""
    with (EXAMPLES / "reviews.csv").open(encoding="utf-8") as file:
        words = [word for row in csv.DictReader(file) for word in row["review"].split()]
    pick = random.Random(0)
    return [{"review": " ".join(pick.choices(words, k=pick.randint(8, 32)))} for _ in range(count)]


async def direct(url, rows, size, in_flight):
    """As little work as a caller can do."""
    task = load_task(str(SENTIMENT)).as_data()
    async with httpx.AsyncClient(base_url=url, timeout=None, trust_env=False) as http:

        async def send(start):
            items = [{"input": row} for row in rows[start : start + size]]
            response = await http.post("/v1/score/batch", json={"task": task, "items": items})
            assert response.status_code == 200 and b'"error":' not in response.content

        await map_together(send, range(0, len(rows), size), in_flight)


@click.group(help=__doc__)
def main():
    pass


@main.command()
@click.option("--model", default=SMOL)
@click.option("--rows", "count", default=1000)
def throughput(model, count):
    """The job's time includes starting the command, and reading and writing its files."""
    rows = reviews(count)
    # Caches far smaller than the rows, so that no run finds the previous one's work in them.
    flags = "--max-model-len=512", "--tree-cache-tokens=2048", "--no-enable-prefix-caching"
    with Server(model, *flags) as server, tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "in.jsonl")).write_text("\n".join(map(json.dumps, rows)))
        job = ["batch", file, "--task", SENTIMENT, "--url", server.url, "-o", f"{folder}/out.jsonl"]

        def rate(name, work):
            started = time.perf_counter()
            work()
            print(
                f"| {name} | {(found := count / (time.perf_counter() - started)):.1f} |", flush=True
            )
            return found

        asyncio.run(direct(server.url, rows[-64:], 64, 1))  # Warms the engine up.
        print(f"{model}, {count:,} rows\n\n| Caller | Rows/s |\n|---|---|")
        best = max(
            rate(
                f"Batches of {shape[0]}, {shape[1]} in flight",
                lambda shape=shape: asyncio.run(direct(server.url, rows, *shape)),
            )
            for shape in SHAPES
        )
        ours = rate("`scorer batch`", lambda: subprocess.run(command(*job), check=True))
    print(f"\nThe job runs at {ours / best:.0%} of the best.")


@main.command()
def memory():
    """Peak resident memory of the job's own process, against a scripted service."""
    print("| Input | 10,000 rows | 100,000 rows |\n|---|---|---|")
    peaks = {}
    with StandIn() as service, tempfile.TemporaryDirectory() as folder:
        for count in (10_000, 100_000):
            source = write_reviews(Path(folder, "in.csv"), count)
            options = pyarrow.csv.ParseOptions(newlines_in_values=True)
            table = pyarrow.csv.read_csv(source, parse_options=options)
            pyarrow.parquet.write_table(table, source.with_suffix(".parquet"))
            source.with_suffix(".json").write_text(json.dumps(table.to_pylist()))
            source.with_suffix(".jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
            flags = [
                "--task",
                SENTIMENT,
                "--url",
                service.url,
                "--overwrite",
                "-o",
                f"{folder}/out",
            ]
            runs = [("batch", suffix) for suffix in (".csv", ".jsonl", ".json", ".parquet")]
            for verb, suffix in [*runs, ("eval", ".csv")]:
                peak = peak_megabytes(verb, source.with_suffix(suffix), *flags)
                peaks.setdefault(f"`{verb}`, {suffix}", []).append(peak)
                service.scored.clear()
    for name, (small, large) in peaks.items():
        print(f"| {name} | {small:.0f} MiB | {large:.0f} MiB |")


if __name__ == "__main__":
    main()
