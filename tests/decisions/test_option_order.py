"""A question that refers to its options by letter or by place is asked in its own order only."""

import pytest

from scorer.predict.cross_references import refers_to_options
from tests.support.scripted import CountingEngine, scripted

POINTING = [
    *("All of the above.", "none_of_the_above", "NONE OF THESE", "All the above are true"),
    *("Neither of the previous answers", "Same as above", "The first two", "Options 1 and 3"),
    *("A and C", "both (a) and (b)", "A, B", "B & C only", "Only A", "Option b, if it is warm"),
    *("Sowohl A als auch B", "A和B都对", "Ａ、Ｂ", "Ninguna de las anteriores", "以上都不对"),
    *("Aucune des réponses ci-dessus", "Всё вышеперечисленное", "other: none of those listed"),
]
PLAIN = [
    *("Above average", "below 40%", "Vitamin C", "A cat on a mat", "Plan B", "none", "Other"),
    *("The following day", "B", "18岁以上", "It's a draw", "All below 5 kg", "The first answer"),
    *("No prior symptoms", "Any other issue", "I lost a card", "Fruit, e.g. a pear", "As I said"),
    "As the above shows, " + "the line runs from A to B. " * 9,
]


@pytest.mark.parametrize("option", POINTING + PLAIN, ids=lambda text: text[:30])
def test_which_options_point_at_others(option):
    found = refers_to_options("Which?", ["iron", "zinc", "tin", option], "ABCDEFGHIJ")
    assert found == (option in POINTING)


def test_instructions_may_point_too():
    assert refers_to_options("If you cannot tell, answer C.", ["yes", "no", "unsure"], "ABC")
    assert not refers_to_options("Is the text above a joke?", ["yes", "no", "unsure"], "ABC")


class Recording(CountingEngine):
    def __init__(self):
        super().__init__()
        self.prompts = []

    async def read(self, query):
        self.prompts.append(self.tokenizer.decode(query.context))
        return await super().read(query)


def requests(options):
    task = {"candidates": options, "question": {"state": "{text}", "instructions": "Which?"}}
    choice = {"type": "choice", "instructions": "Which?"}
    yield "/v1/score", {"task": task, "input": {"text": "Metals"}}
    criteria = dict.fromkeys(options)
    yield "/v1/systemone", {"state": "Metals", "questions": {"q": choice | {"criteria": criteria}}}
    choices = [{"value": option} for option in options]
    yield "/v1/decisions", {"input": "Metals", "questions": [choice | {"choices": choices}]}


@pytest.mark.parametrize(("last", "orders"), [("Neither A nor B", 1), ("lead", 2)])
def test_every_route_keeps_the_order_only_then(last, orders):
    with scripted(Recording()) as service:
        for route, body in requests(["iron", "zinc", last]):
            service.engine.prompts.clear()
            service.post(route, model="any", **body)
            assert len(service.engine.prompts) == orders
            assert any(f"A) iron\nB) zinc\nC) {last}\n" in p for p in service.engine.prompts)


def test_a_speakers_name_is_in_a_decisions_state():
    said = [{"role": "user", "name": "Ines", "content": "Tea."}]
    with scripted(Recording()) as service:
        question = {"type": "predicate", "instructions": "Did Ines speak?"}
        service.post("/v1/decisions", input=said, questions=[question])
        assert "user Ines: Tea." in service.engine.prompts[0]
