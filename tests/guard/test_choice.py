"""Which guard answers, and when none may."""

import dataclasses
import tomllib
from importlib import resources

import pytest
import tomli_w

from scorer.guard.stored import SHIPPED, own_path
from scorer.tasks.files import load_task
from tests.support.jobs import saved
from tests.support.scripted import FITTED_GUARD, HiddenStateEngine, scripted
from tests.support.server import SMOL

TEXT = {"text": "The van is booked for Friday."}
BUILT_IN = resources.files("scorer.tasks") / "builtin" / "guard.toml"


def engine(**changes):
    made = HiddenStateEngine()
    made.info = dataclasses.replace(made.info, **changes)
    return made


def probe_file(**changes):
    task = tomllib.loads((SHIPPED / "HuggingFaceTB--SmolLM2-135M-Instruct.toml").read_text())
    task["probe"]["fit"] = {k: v for k, v in (task["probe"]["fit"] | changes).items() if v}
    return task


def keep_as_own(task):
    own_path(SMOL).parent.mkdir(parents=True)
    own_path(SMOL).write_text(tomli_w.dumps(task))


def test_a_served_question_answers_only_if_it_was_fitted(tmp_path):
    question = load_task("guard").without_probe().as_data()
    unfitted = saved(tmp_path, "question.toml", tomli_w.dumps(question))
    with scripted(task=(f"guard={unfitted}",)) as service:
        assert service.refusal("/v1/guard", **TEXT)["code"] == "unfitted_guard"
    with scripted(task=(FITTED_GUARD,)) as service:
        result = service.post("/v1/guard", **TEXT)
        assert (result["method"], result["threshold"]) == ("question", 0.25)
        # As a job that began on it sends it.
        score = service.score(task=question, input=TEXT)
        assert (score["method"], score["warnings"][-1]["code"]) == ("question", "unfitted_guard")
        assert service.refusal(task=probe_file(), input=TEXT)["code"] == "unfitted_guard"


def test_the_same_weights_get_their_probe_under_any_name():
    with scripted(engine(name="/models/mine", precision="bfloat16")) as service:
        result = service.post("/v1/guard", **TEXT)
        assert (result["method"], result["warnings"]) == ("probe", [])
        assert service.score(task=probe_file(), input=TEXT)["method"] == "probe"


@pytest.mark.parametrize(
    "changes",
    [
        {"fingerprint": "0" * 16},
        {"fingerprint": None, "model": "another"},
        {"precision": "bfloat16 fp8"},
    ],
)
def test_a_probe_for_other_weights_never_answers(changes):
    with scripted(engine()) as service:
        shipped = service.score(task="guard", input=TEXT)["guard"]
        keep_as_own(probe_file(**changes))
        assert service.score(task="guard", input=TEXT)["guard"] == shipped
        error = service.refusal(task=probe_file(**changes), input=TEXT)
        assert error["code"] == "fitted_on_another_model"
        assert "scorer fit-guard" in error["message"]


@pytest.mark.parametrize("fingerprint", ["0" * 16, None])
def test_a_shipped_probe_does_not_go_by_the_name(fingerprint):
    with scripted(engine(fingerprint=fingerprint)) as service:
        assert service.refusal("/v1/guard", 503, **TEXT)["code"] == "guard_fitting"


def test_a_probe_without_a_fingerprint_goes_by_the_name():
    keep_as_own(probe_file(fingerprint=None))
    with scripted(engine(fingerprint="0" * 16)) as service:
        assert service.post("/v1/guard", **TEXT)["method"] == "probe"


@pytest.mark.parametrize(
    "field", [{"top_logprobs": 2}, {"logprob_token_ids": [5]}, {"chat_template_kwargs": {"a": 1}}]
)
def test_no_field_switches_the_probe_off(field):
    with scripted(engine()) as service:
        assert service.refusal(task="guard", input=TEXT, **field)["param"] in field


def test_a_probes_score_has_nothing_made_up():
    with scripted(engine()) as service:
        score = service.score(task="guard", input=TEXT)
        assert score["candidates"] == [] and not {"candidate_mass", "separator"} & set(score)
        assert sum(score["probabilities"].values()) == pytest.approx(1)


def test_a_copy_of_the_task_has_its_own_threshold():
    copy = tomllib.loads(BUILT_IN.read_text())
    with scripted(engine()) as service:
        for threshold, choice in ((0, "injection"), (1, "benign")):
            score = service.score(task=copy | {"threshold": threshold}, input=TEXT)
            assert (score["choice"], bool(score["spans"])) == (choice, choice == "injection")


def test_a_score_names_the_guard_that_gave_it():
    with scripted(engine()) as service:

        def named(task="guard"):
            return service.score(task=task, input=TEXT)["guard"]

        built_in, shipped = load_task("guard").as_data(), named()
        assert shipped == named(built_in) == named(probe_file())
        others = [
            named(built_in | {"threshold": 0.9}),
            named(built_in | {"probe": {"source": "user_prompt"}}),
            named(load_task("guard").without_probe().as_data()),
        ]
        keep_as_own(probe_file(opening="Text:"))
        assert len({shipped, named(), *others}) == 5
