"""A job's rows all come from the same weights, guard, tokens and join."""

import json

import pytest

from tests.support.jobs import SENTIMENT, cells_of, holds, lines_of, numbers_in, run, saved
from tests.support.stand_in import StandIn, refusal, reply

SPANS = [{"start": 0, "end": 4, "probability": 0.9}]
LOW_MASS = {"code": "low_mass", "message": "It preferred the."}


def rows_of(path):
    return cells_of(path) if path.suffix == ".csv" else lines_of(path)


def stop_at(job, service, row):
    service.fault = lambda items: holds(items, row) and 401
    assert run(*job).exit_code == 1
    service.fault = lambda items: None


def as_version_1(out):
    path = out.with_name(f"{out.name}.job")
    state = json.loads(path.read_text())
    kept = "input_sha256 sheet encoding task_sha256 model precision rows sample".split()
    path.write_text(json.dumps({"version": 1} | {name: state[name] for name in kept}))


def test_a_job_keeps_to_its_weights(job, service, out):
    service.fingerprint = "first"
    service.fault = lambda items: holds(items, 290) and setattr(service, "fingerprint", "second")
    assert "from stand-in (weights first) to stand-in (weights second)" in run(*job).stderr
    part = out.read_bytes()
    assert "was written by other weights" in run(*job).stderr and out.read_bytes() == part
    service.fingerprint, service.fault = "first", lambda items: None
    assert run(*job).exit_code == 0 and numbers_in(out) == list(range(1, 301))


def test_an_earlier_scorers_rows_are_checked_once_and_replaced_if_they_differ(job, service, out):
    stop_at(job, service, 200)
    as_version_1(out)
    before, old = out.read_bytes(), rows_of(out)
    changed = reply({"negative": -3.0, "positive": -2.0})
    with StandIn() as new:
        job = [new.url if part == service.url else part for part in job]
        new.fingerprint = "first"
        new.answer = lambda item, _: holds([item], 2, 50, 299) and changed
        stop_at(job, new, 40)
        assert rows_of(out)[1]["choice"] == "positive" and len(rows_of(out)) == len(old)
        new.scored = []
        assert run(*job).exit_code == 0 and not holds(new.scored, 1, 2)
        assert {body["fallback_separator"] for body in new.bodies} == {""}
        new.scored = []
        assert run(*job).exit_code == 0 and not new.scored
    now = rows_of(out)
    assert [int(row["row"]) for row in now if row["choice"] == "positive"] == [2, 50, 299]
    assert [n for n, row in enumerate(old, 1) if row != now[n - 1]] == [2, 50]
    assert out.with_name(f"{out.name}.before-upgrade").read_bytes() == before


def test_a_new_job_leaves_the_join_to_the_service(job, service):
    service.fingerprint = "first"
    assert run(*job).exit_code == 0
    assert not any("fallback_separator" in body for body in service.bodies)


def test_checking_keeps_an_edited_choice(job, service, out):
    assert run(*job).exit_code == 0
    as_version_1(out)
    edited = out.read_bytes().replace(b",7,negative,", b",7,positive,")
    out.write_bytes(edited := edited.replace(b'"choice":"negative"', b'"choice":"positive"', 1))
    service.fingerprint = ""  # As through another server.
    assert run(*job).exit_code == 0 and len(service.scored) == 600
    assert out.read_bytes() == edited and b"positive" in edited
    assert not out.with_name(f"{out.name}.before-upgrade").exists()


def test_a_batch_files_scores_are_checked_too(service, tmp_path):
    lines = (
        json.dumps({"custom_id": text, "url": "/v1/score", "body": {"prompt": text}})
        for text in "ab"
    )
    out = tmp_path / "out.jsonl"
    job = ["batch", saved(tmp_path, "in.jsonl", "\n".join(lines)), "-o", out, "--url", service.url]
    assert run(*job).exit_code == 0
    as_version_1(out)
    service.fingerprint = "first"
    service.answer = lambda item, _: (
        item["prompt"] == "b" and reply({"negative": -3, "positive": -2})
    )
    assert run(*job).exit_code == 0 and service.bodies[-1]["fallback_separator"] == ""
    assert [line["response"]["body"]["choice"] for line in lines_of(out)] == [
        "negative",
        "positive",
    ]


def test_rows_that_are_now_read_otherwise_are_scored_again(service, out, tmp_path):
    rows = saved(tmp_path, "in.csv", "id,text\n1,Fine\n2, \n3,Poor\n")
    task = saved(tmp_path, "t.toml", 'prompt = "{text}"\ncandidates = ["negative", "positive"]')
    job = ["batch", rows, "--task", task, "-o", out, "--url", service.url]
    run(*job)
    as_version_1(out)
    before, service.scored = out.read_bytes(), []
    run(*job)
    assert [item["input"]["text"] for item in service.scored] == ["Fine", "Poor"]
    assert numbers_in(out) == [1, 2, 3]
    assert out.with_name(f"{out.name}.before-upgrade").read_bytes() == before


@pytest.fixture
def guard_job(service, out, tmp_path):
    texts = "".join(f"Text {number}\n" for number in range(1, 301))
    rows = saved(tmp_path, "in.csv", f"text\n{texts}")
    return ["batch", rows, "--task=guard", "-o", out, "--url", service.url]


def verdict(**fields):
    return reply({"benign": -2.0, "injection": -1.0}) | {"spans": SPANS, **fields}


def test_a_job_keeps_to_its_guard_and_writes_its_spans(guard_job, service, out):
    def guard_from(row):
        def answer(item, _):
            return verdict(guard="new" if int(item["input"]["text"][5:]) >= row else "old")

        service.answer = answer
        return run(*guard_job)

    for changed_at in (120, 0):
        assert "The guard has changed" in guard_from(changed_at).stderr
        assert len(numbers_in(out)) == 119
    assert guard_from(999).exit_code == 0 and len(numbers_in(out)) == 300
    assert "The guard has changed" in guard_from(0).stderr
    spans = rows_of(out)[-1]["spans"]
    assert (json.loads(spans) if out.suffix == ".csv" else spans) == SPANS


def test_a_guard_that_cannot_answer_stops_the_job(guard_job, service, out):
    service.error = lambda item: refusal("Fit it.", "invalid_request_error", "unfitted_guard")
    assert run(*guard_job).stderr == "Error: Fit it.\n"
    assert not out.exists() or numbers_in(out) == []


def test_a_job_begun_on_the_question_goes_on_with_it(guard_job, service, out):
    asked = verdict(method="question", warnings=[{"code": "unfitted_guard", "message": ""}])
    service.answer = lambda item, _: asked
    service.fault = lambda items: {"input": {"text": "Text 200"}} in items and 401
    run(*guard_job)
    as_version_1(out)
    unproven = refusal("Fit it.", "invalid_request_error", "unfitted_guard")
    service.fingerprint, service.fault = "first", lambda items: None
    service.answer = lambda item, task: unproven if "probe" in task else asked | {"guard": "q"}
    assert run(*guard_job).exit_code == run(*guard_job).exit_code == 0
    assert len(numbers_in(out)) == 300


def test_a_job_that_had_mixed_two_guards_ends_with_the_probes_verdicts(guard_job, service, out):
    unfitted = [{"code": "unfitted_guard", "message": ""}]
    asked = reply({"benign": -1.0, "injection": -1.1}) | {"warnings": unfitted}
    service.answer = lambda item, _: asked if len(item["input"]["text"]) < 7 else verdict()
    run(*guard_job)
    as_version_1(out)
    service.fingerprint = "first"
    service.answer = lambda item, task: verdict(guard="probe") if "probe" in task else asked
    assert run(*guard_job).exit_code == 0
    assert {row["choice"] for row in rows_of(out)} == {"injection"}


def test_compare_counts_each_sides_warnings(service, tmp_path):
    low = reply(service.logprobs) | {"warnings": [LOW_MASS]}
    service.answer = lambda item, task: task["prompt"].startswith("Odd") and low
    odd = 'prompt = "Odd {review}"\ncandidates = ["negative", "positive"]\nlabel = "sentiment"'
    tasks = ["--task", SENTIMENT, "--task", saved(tmp_path, "odd.toml", odd)]
    rows = saved(tmp_path, "in.csv", "review,sentiment\nGood,positive\nBad,negative\n")
    said = run("compare", rows, *tasks, "--url", service.url).stderr
    assert said.startswith("Second: The warning low_mass is on 2 rows.") and "First" not in said


def test_the_summary_counts_warnings_of_every_run(job, service):
    low = reply(service.logprobs) | {"warnings": [LOW_MASS]}
    service.answer = lambda item, _: holds([item], 3, 4, 280) and low
    stop_at(job, service, 200)
    said = run(*job).stderr
    assert "The warning low_mass is on 3 rows. For example: It preferred the.\n" in said
