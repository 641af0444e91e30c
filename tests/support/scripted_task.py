"""Labelled files whose rows say how a `StandIn` is to score them."""

import json

from tests.support.jobs import run
from tests.support.stand_in import StandIn, reply


def scripted_service():
    """A task's prompt names one column, which holds a logprob for each label and other fields."""

    def answer(item, _):
        (script,) = (json.loads(text) for name, text in item["input"].items() if name != "text")
        return reply(script.pop("logprobs"), service.model) | script

    service = StandIn()
    service.answer = answer
    return service


def script(labels, logprobs, **fields):
    return json.dumps({"logprobs": dict(zip(labels, map(float, logprobs), strict=True)), **fields})


def write_rows(folder, rows):
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "rows.jsonl"


def write_task(folder, labels, column="a"):
    path = folder / f"{column}.toml"
    path.write_text(f'prompt = "{{{column}}}"\ncandidates = {json.dumps(labels)}\nlabel = "gold"\n')
    return path


def json_of(*args, exit_code=0):
    done = run(*args, "--json")
    assert done.exit_code == exit_code, done.output
    return json.loads(done.stdout)
