"""What a job does when the service, the input or the output is not as it was."""

import json
import subprocess
import threading

import pytest

from tests.support.jobs import (
    SENTIMENT,
    assert_resumes,
    cells_of,
    command,
    holds,
    lines_of,
    numbers_in,
    run,
    write_reviews,
)
from tests.support.stand_in import Page, refusal

ALL = list(range(1, 301))


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("scorer.client.transport._LONGEST_PAUSE", 0)


def failed_in(path):
    lines = (cells_of if path.suffix == ".csv" else lines_of)(path)
    return [int(line["row"]) for line in lines if line.get("error")]


def refusing(*numbers, kind="invalid_request_error", code=None):
    return lambda item: holds([item], *numbers) and refusal("No.\nNever.", kind, code)


@pytest.mark.parametrize("status", [500, 504, Page(504), 429, "server_error", "rate_limit_error"])
def test_a_passing_failure_is_no_rows_result(status, job, service, out):
    if isinstance(status, str):
        service.error = refusing(100, kind=status)
    else:
        service.fault = lambda items: holds(items, 100) and status
    stopped = run(*job)
    assert stopped.exit_code == 1 and "same command resumes" in stopped.stderr
    assert failed_in(out) == [] and (isinstance(status, Page) or numbers_in(out) == ALL[:99])
    assert_resumes(job, out)


def test_a_row_that_always_fails_can_be_passed_and_scored_later(job, service, out):
    service.fault = lambda items: holds(items, 100, 101) and 500
    service.error = refusing(7, kind="server_error", code="non_finite_logprob")
    said = run(*job).stderr
    assert "Stopped at row 100" in said and "--keep-going" in said
    assert run(*job, "--keep-going").exit_code == 1 and failed_in(out) == [7, 100, 101]
    service.fault = service.error = lambda _: None
    assert run(*job, "--retry-errors").exit_code == 0
    assert failed_in(out) == [] and numbers_in(out) == ALL


def test_retrying_changes_only_the_failed_rows_and_then_goes_on(job, service, out, tmp_path):
    run(*job)
    whole = out.read_bytes()
    service.error = refusing(1, 50, 51, 200)
    service.fault = lambda items: holds(items, 250) and 500
    run(*job, "--overwrite")
    out.write_bytes(out.read_bytes().replace(b"r21", b"mine"))
    out.chmod(0o640)
    service.error, service.fault = refusing(51), lambda items: holds(items, 200) and 504
    assert "resumes" in run(*job, "--retry-errors").stderr
    assert failed_in(out) == [51, 200] and numbers_in(out) == ALL[:249]
    service.fault, service.error, service.scored = lambda _: None, lambda _: None, []
    assert run(*job, "--retry-errors").exit_code == 0 and len(service.scored) == 2 + 51
    assert out.read_bytes() == whole.replace(b"r21", b"mine")
    assert out.stat().st_mode & 0o777 == 0o640 and not list(tmp_path.glob(".*"))


def test_a_kill_while_retrying_loses_nothing(job, service, out):
    service.error = refusing(3, 290)
    run(*job)
    before, reached, killed = out.read_bytes(), threading.Event(), threading.Event()
    service.fault = lambda items: reached.set() or (killed.wait(60) and "drop")
    with subprocess.Popen(command(*job, "--retry-errors")) as process:
        assert reached.wait(60) and "Another job is writing" in run(*job).stderr
        process.kill()
    killed.set()
    assert out.read_bytes() == before
    service.fault = service.error = lambda _: None
    assert run(*job, "--retry-errors").exit_code == 0 and numbers_in(out) == ALL


def test_an_evaluation_counts_the_retried_rows(job, service, monkeypatch):
    monkeypatch.setattr("scorer.evaluation.metrics.bootstrap", lambda *_: {})  # It takes seconds.
    job[0], service.error = "eval", refusing(2, 300)
    assert json.loads(run(*job, "--json").stdout)["errors"] == 2
    service.error = lambda _: None
    summary = json.loads(run(*job, "--json", "--retry-errors").stdout)
    assert (summary["rows"], summary["errors"], summary["accuracy"]) == (300, 0, 0.5)


def test_a_job_keeps_to_its_precision(job, service, out):
    service.precision = "float32"
    service.fault = lambda items: holds(items, 290) and setattr(service, "precision", "float16")
    assert "from stand-in in float32 to stand-in in float16" in run(*job).stderr
    part = out.read_bytes()
    said = run(*job).stderr
    assert "another precision: stand-in in float32, not stand-in in float16" in said
    assert out.read_bytes() == part and len(numbers_in(out)) < 290
    assert_resumes(job, out)  # On a service that does not say.
    run(*job, "--overwrite")
    assert json.loads(out.with_name(f"{out.name}.job").read_text())["precision"] == "float16"


@pytest.mark.parametrize("rows", [[150], [300], [150, 300], [1]])
@pytest.mark.parametrize("stray", ['r{}"', '"r{}'])
def test_a_stray_quote_in_the_output_drops_no_row(rows, stray, job, out):
    job[1].write_text("id,review\n" + "".join(f"r{n},Fine\n" for n in ALL))
    run(*job)
    edited = out.read_bytes()
    for row in rows:
        start = b"\n" if out.suffix == ".csv" else b'"input_id":"'
        old, new = f"r{row}".encode(), stray.format(row).encode()
        edited = edited.replace(start + old, start + new, 1)
    out.write_bytes(edited)
    assert f"at row {rows[0]}. Mend" in run(*job).stderr and out.read_bytes() == edited


@pytest.mark.parametrize("ending", [b"", b"\r\n\r\n"])
def test_an_editors_last_line_is_kept(ending, job, service, out):
    run(*job)
    whole = out.read_bytes().replace(b"r299", b"mine")
    cut = whole.rindex(b"r300," if out.suffix == ".csv" else b'{"row":300')
    out.write_bytes(whole[:cut].rstrip() + ending)
    service.scored = []
    assert run(*job).exit_code == 0 and len(service.scored) == 1
    assert out.read_bytes().replace(b"\r", b"") == whole.replace(b"\r", b"")


def test_a_torn_row_is_named(job, out, caplog):
    run(*job)
    out.write_bytes(out.read_bytes()[:-20])
    assert run(*job).exit_code == 0 and "Row 300 was cut short" in caplog.text


def test_a_changed_input_stops_the_job_before_any_row_of_it(job, service, out):
    def change(items):
        if holds(items, 1000):
            with job[1].open("r+b") as file:
                file.write(original.replace(b"bien", b"mal!"))

    original = write_reviews(job[1], 3000).read_bytes()
    service.fault = change
    said = run(*job).stderr
    assert "changed while" in said and "--overwrite" in said and "resumes" not in said
    job[1].write_bytes(original)
    service.fault = lambda items: job[1].touch() if holds(items, 2000) else None
    assert run(*job).exit_code == 0 and len(numbers_in(out)) == 3000
    assert not any("mal!" in item["input"]["review"] for item in service.scored)


@pytest.mark.parametrize("name", ["batch", "eval", "calibrate"])
def test_two_tasks_are_refused(name, service, tmp_path):
    rows = write_reviews(tmp_path / "in.csv", 20)
    job = [name, rows, "--task", SENTIMENT, "--url", service.url, "-o", tmp_path / "out"]
    refused = run(*job, "--task=guard")
    assert refused.exit_code == 2 and "sentiment.toml, guard" in refused.stderr
    assert not service.scored
    assert name != "batch" or run(*job, "--task", SENTIMENT).exit_code == 0
