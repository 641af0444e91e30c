"""Running jobs in tests and benchmarks."""

import csv
import json
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from scorer.cli import main
from tests.support.stand_in import StandIn

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
SENTIMENT = EXAMPLES / "sentiment.toml"


def run(*args):
    """In this process, which saves each test the imports."""
    return CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


def command(*args, prelude="pass"):
    return [
        sys.executable,
        "-c",
        f"{prelude}\nfrom scorer.cli import main; main()",
        *map(str, args),
    ]


def write_reviews(path, count):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "review", "sentiment"])
        for n in range(1, count + 1):
            writer.writerow([f"r{n}", f'Review {n}:\n"très bien"', ["negative", "positive"][n % 2]])
    return path


def saved(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return str(folder / name)


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def cells_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def numbers_in(path):
    return [int(line["row"]) for line in (cells_of if path.suffix == ".csv" else lines_of)(path)]


def holds(items, *numbers):
    """Whether one of these rows of `write_reviews` is among the items."""
    starts = tuple(f"Review {number}:" for number in numbers)
    return any(item["input"]["review"].startswith(starts) for item in items)


def assert_resumes(job, out):
    done = len(numbers_in(out))
    assert 0 < done < 300
    with StandIn() as fresh:  # The first may still be answering the stopped job.
        assert run(*job, "--url", fresh.url).exit_code == 0
    assert numbers_in(out) == list(range(1, 301)) and len(fresh.scored) == 300 - done


def peak_megabytes(*args):
    """Linux only. `getrusage` would count the parent's memory too."""
    prelude = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read()))"
    done = subprocess.run(command(*args, prelude=prelude), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout.partition("VmHWM:")[2].split()[0]) / 1024
