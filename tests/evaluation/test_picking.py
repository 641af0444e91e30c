"""Which rows `scorer pick` takes, from made-up scores."""

from scorer.protocol.api import BareScore, Usage
from scorer.tables.images import EmbeddedImage
from scorer.tables.table import Row
from scorer.tasks.parsing import parse_task
from scorer.tasks.task import Task
from scorer.training.picking import Picker


def picked(count, *answers):
    picker = Picker(Task(prompt="{text}", candidates=["a", "b", "c"]), count)
    for number, (shares, reason) in enumerate(answers, 1):
        score = BareScore(
            id="",
            object="score",
            model="",
            choice="a",
            probabilities=dict(zip("abc", shares, strict=True)),
            candidates=[],
            abstain_reason=reason,
            usage=Usage(0, 0, 0, 0),
            warnings=[],
        )
        picker.add(Row(number, {}, {}), score)
    return [row.number for row, _ in picker.picked()]


def test_the_closest_calls_come_first_and_each_confusion_gets_a_turn():
    shares = [(1, 0, 0), (0.55, 0.45, 0), (0.5, 0.5, 0), (0.6, 0, 0.4), (0.9, 0.1, 0)]
    assert picked(3, *((each, None) for each in shares)) == [3, 4, 2]


def test_rows_off_the_subject_cannot_fill_the_list():
    strange, unclear = ((0.5, 0.5, 0), "unlike_any_label"), ((0.7, 0.3, 0), "unclear")
    assert picked(5, *[strange] * 50, *[unclear] * 50) == [51, 52, 53, 54, 1]
    assert picked(5, *[strange] * 3, unclear) == [4, 1, 2, 3]


def wanted(task, *rows):
    picker = Picker(parse_task(task), 5)
    return [picker.is_wanted(Row(1, {}, values)) for values in rows]


def test_a_repeat_has_the_same_words_and_options():
    task = {"prompt": "{text}", "candidates_from": "options"}
    pairs = [("A b", "xy"), (" a  B", "xy"), ("A b", "xz")]
    rows = [{"text": text, "options": list(options)} for text, options in pairs]
    assert wanted(task, *rows, {}, {}) == [True, False, True, True, True]


def test_embedded_images_of_one_name_are_told_apart_by_their_bytes():
    part = {"type": "image_url", "image_url": {"url": "{image}"}}
    task = {"messages": [{"role": "user", "content": [part]}], "candidates": ["a", "b"]}
    cells = [EmbeddedImage(path=None) for _ in range(3)]
    for cell, data in zip(cells, (b"one", b"two", b"one"), strict=True):
        cell.data = data
    assert wanted(task, *({"image": cell} for cell in cells)) == [True, True, False]
