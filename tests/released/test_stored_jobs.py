"""A job that the release left half done resumes, and with the question that it began with."""

import csv
import io
import json
import math
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from tests.released.stored_files import JOBS, STORED, assert_as_released, scorer


def rows_of(path):
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    header, *rows = csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline=""))
    return [dict(zip(header, map(value_of, row), strict=True)) for row in rows]


def value_of(cell):
    with suppress(ValueError):
        return json.loads(cell)
    return cell


@pytest.mark.parametrize("name", JOBS)
def test_a_half_finished_job_resumes(tree, name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "jobs", tmp_path / "jobs"))
    output, released = Path(name), rows_of(Path(f"complete-{name}"))
    before = output.read_bytes()
    whole_rows = before[: before.rindex(b"\r\n" if output.suffix == ".csv" else b"\n") + 1]
    failed_rows = any(row.get("error") for row in released)

    # The second run finds nothing left to do, in a file that two releases wrote.
    for _ in range(2):
        done = scorer(*JOBS[name].split(), "--output", name, "--url", tree.url)
        assert done.exit_code == int(failed_rows), done.output
        assert output.read_bytes().startswith(whole_rows)
        assert_as_released(rows_of(output), released)

    if name.startswith("eval"):
        inputs = rows_of(Path(JOBS[name].split()[1]))
        gold = [row.get("label") or row["sentiment"] for row in inputs]
        shares = [row.get("reply", row)["probabilities"] for row in released]
        nll = -sum(math.log(p[label]) for p, label in zip(shares, gold, strict=True)) / 4
        assert_as_released(json.loads(done.stdout), {"rows": 4, "errors": 0, "nll": nll})
