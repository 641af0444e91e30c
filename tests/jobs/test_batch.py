"""`scorer batch`: what it writes, and that nothing is lost."""

import json
import os
import pty
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.jobs import (
    SENTIMENT,
    assert_resumes,
    cells_of,
    command,
    holds,
    numbers_in,
    peak_megabytes,
    run,
    write_reviews,
)

VERSION_1 = Path(__file__).parent / "stored" / "version_1"
NEVER_LOADED = "--model=/no/such/model"


def piped(rows, server):
    job = command("batch", "-", "--output", "-", "--url", server.url)
    return subprocess.run(job, input=rows, capture_output=True, text=True)


def test_rows_are_requests_and_a_bad_one_is_an_error_line(qwen3):
    good = {"prompt": "Ice is", "candidates": ["hot", "cold"]}
    deep = good | {"chat_template_kwargs": {"a": json.loads("[" * 100 + "]" * 100)}}
    huge = good | {"prompt": "x" * 9 * 2**20}
    rows = [json.dumps(row) for row in (good | {"id": 7}, good | {"modle": "m"}, deep, huge, good)]
    rows.insert(1, "{torn")
    result = piped("\n".join(rows), qwen3)
    assert result.returncode == 1 and "4 of 6 rows failed. Row 2" in result.stderr
    first, *bad, last = lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line["row"] for line in lines] == [1, 2, 3, 4, 5, 6]
    assert [line["error"]["code"] for line in bad[:3]] == ["bad_row", "unknown_field", "too_deep"]
    assert "--max-body-bytes" in bad[3]["error"]["message"]
    assert first["input_id"] == 7 and "input_id" not in last
    assert last["probabilities"] == pytest.approx(qwen3.score(**good)["probabilities"], abs=1e-5)


def test_a_spreadsheet_of_requests(qwen3):
    rows = 'Prompt,candidates,eos,temperature,separator\n007,"[""a"", ""b""]",TRUE,2,\n'
    (line,) = piped(rows, qwen3).stdout.splitlines()
    direct = qwen3.score(prompt="007", candidates=["a", "b"], eos=True, temperature=2)
    assert json.loads(line)["probabilities"] == pytest.approx(direct["probabilities"], abs=1e-5)


def test_csv_output_keeps_the_columns_and_runs_no_formula(qwen3, tmp_path):
    texts = ["=1+1", "@SUM(A1)", " +cmd", "-5", "fine,\nthanks"]
    (rows := tmp_path / "in.json").write_text(
        json.dumps([{"review": text, "choice": "mine", "=A1": 1} for text in texts])
    )
    run("batch", rows, "--task", SENTIMENT, "--url", qwen3.url, "--output", tmp_path / "out.csv")
    cells = cells_of(tmp_path / "out.csv")
    assert [row["review"] for row in cells] == ["'=1+1", "'@SUM(A1)", "' +cmd", *texts[3:]]
    direct = qwen3.score(
        prompt="Review: =1+1\nThe sentiment of this review is", candidates=["negative", "positive"]
    )
    first = cells[0]
    assert (first["choice"], first["choice (2)"], first["'=A1"]) == ("mine", direct["choice"], "1")
    assert float(first["p(positive)"]) == pytest.approx(
        direct["probabilities"]["positive"], abs=1e-5
    )


def test_mistakes_are_found_before_a_model_loads(tmp_path):
    rows, out = write_reviews(tmp_path / "in.csv", 3), tmp_path / "out.jsonl"

    def said(*args):
        return run("batch", rows, NEVER_LOADED, *args).stderr

    assert "no column `text`" in said("--task=guard", "--output", out)
    assert "Without --task" in said("--output", out)
    assert "is the input" in said("--task", SENTIMENT, "--output", rows, "--overwrite")
    assert "Cannot write" in said("--task", SENTIMENT, "--output", tmp_path / "no" / "out")
    out.write_text("precious")
    assert "--overwrite" in said("--task", SENTIMENT, "--output", out)
    assert out.read_text() == "precious"


def test_a_file_cut_at_any_byte_resumes_to_the_same_bytes(service, out, tmp_path):
    rows = write_reviews(tmp_path / "in.csv", 3)
    job = ["batch", rows, "--task", SENTIMENT, "--url", service.url, "--output", out]
    run(*job)
    whole = out.read_bytes()
    line_ends = [at + 1 for at, byte in enumerate(whole) if byte == ord("\n")]
    for size in {1, whole.find("è".encode()) + 1, *line_ends, *(end - 1 for end in line_ends)}:
        out.write_bytes(whole[:size])
        assert run(*job).exit_code == 0 and out.read_bytes() == whole
    service.scored = []
    assert run(*job).exit_code == 0 and service.scored == []


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_job_resumes(how, job, service, out):
    stopped = threading.Event()
    service.fault = lambda items: holds(items, 200) and stopped.wait(60) and "drop"
    # A shell's background job, which pytest may be, hands down an ignored SIGINT.
    heed = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen(
        command(*job, prelude=heed), stderr=subprocess.PIPE, text=True
    ) as process:
        deadline = time.monotonic() + 60
        while not (out.exists() and out.stat().st_size > 1000) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert "Another job is writing" in run(*job).stderr
        time.sleep(0.5)  # Until the job waits for row 200, with the later ones answered.
        process.send_signal(how)
        assert "Traceback" not in process.communicate(timeout=20)[1]
    stopped.set()
    assert_resumes(job, out)


def test_a_full_disk_resumes(job, out):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))"
    full = subprocess.run(command(*job, prelude=limit), capture_output=True, text=True)
    assert full.returncode == 1 and "Cannot write" in full.stderr and "resumes" in full.stderr
    kept = out.read_bytes()
    assert len(kept) == 9000 and run(*job).exit_code == 0
    assert out.read_bytes().startswith(kept) and numbers_in(out) == list(range(1, 301))


def test_a_lost_server_resumes(job, service, out):
    service.fault = lambda items: holds(items, 290) and "drop"
    lost = run(*job)
    assert lost.exit_code == 1 and "No scorer answers" in lost.stderr
    assert_resumes(job, out)


def test_a_busy_service_or_a_small_limit_costs_no_row(job, service, out):
    faults = [429, 503]
    service.fault = lambda items: faults.pop() if faults else len(items) > 10 and 413
    assert run(*job).exit_code == 0
    assert numbers_in(out) == list(range(1, 301)) and len(service.scored) == 300


def test_only_the_same_job_resumes(job, service, out, tmp_path):
    run(*job)
    out.write_bytes(part := out.read_bytes()[:5000])
    (task := tmp_path / "other.toml").write_text(SENTIMENT.read_text().replace("Review:", "Text:"))
    assert "another task" in run(*job[:3], task, *job[4:]).stderr
    service.model = "other"
    assert "another model" in run(*job).stderr
    write_reviews(job[1], 301)
    assert "another input" in run(*job).stderr
    assert out.read_bytes() == part
    assert run(*job, "--overwrite").exit_code == 0 and len(numbers_in(out)) == 301
    out.write_bytes(
        edited := out.read_bytes().replace(b'"row":2,', b'"row":9,').replace(b",2,", b",9,")
    )
    assert "was edited" in run(*job).stderr and out.read_bytes() == edited


def test_a_job_resumes_only_with_the_same_delimiter_and_format(job, service, out):
    job[1].write_text("id\treview\n1\ta\n2\tb\n")
    assert run(*job, "--delimiter=tab", "--format=CSV").exit_code == 0
    assert run(*job, "--delimiter=\\t", "--format=csv").exit_code == 0
    assert [item["input"]["review"] for item in service.scored] == ["a", "b"]
    assert "another input" in run(*job, "--format=tsv").stderr
    assert "one character" in run(*job, "--delimiter=;;").stderr


def test_a_model_that_changes_mid_job_stops_it(job, service):
    service.fault = lambda items: holds(items, 290) and setattr(service, "model", "other")
    result = run(*job)
    assert result.exit_code == 1 and "changed its model" in result.stderr


def test_a_task_fitted_on_another_model_is_refused(job, service, out, tmp_path):
    (task := tmp_path / "fit.toml").write_text(SENTIMENT.read_text() + '[fit]\nmodel = "other"\n')
    assert 'fitted on "other"' in run(*job[:3], task, *job[4:]).stderr
    assert not service.scored and not out.exists()


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_output_of_version_1_resumes(name, service, tmp_path):
    """The stored files are never regenerated: a release that cannot resume them is wrong."""
    folder = shutil.copytree(VERSION_1, tmp_path / "job")
    job = ["batch", folder / "in.csv", "--task", folder / "task.toml", "--url", service.url]
    assert run(*job, "--output", folder / name).exit_code == 0
    assert numbers_in(folder / name) == [1, 2, 3] and len(service.scored) == 3  # Two are checked.
    state = folder / f"{name}.job"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"version": 999}))
    assert "Upgrade" in run(*job, "--output", folder / name).stderr


def test_the_progress_bar_is_for_terminals_only(service, tmp_path):
    rows = write_reviews(tmp_path / "in.csv", 300)
    job = ["batch", rows, "--task", SENTIMENT, "--url", service.url, "--output", os.devnull]
    assert run(*job).stderr == "Scored 300 rows, with no errors.\n"
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen(command(*job), stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
    assert b"300/300" in shown and b"rows/s" in shown and b"left" in shown


@pytest.mark.sweep
def test_memory_is_flat(service, tmp_path):
    def peak(count):
        rows, out = write_reviews(tmp_path / "in.csv", count), tmp_path / f"{count}.jsonl"
        return peak_megabytes("batch", rows, "--task", SENTIMENT, "--url", service.url, "-o", out)

    assert peak(100_000) - peak(10_000) < 5
