"""`scorer init`, which needs no model."""

import json

import pytest

from scorer.datasets.labelled import open_labelled
from scorer.predict.predictor import Input
from scorer.predict.templates import RawTemplate
from scorer.protocol.api import ScoreRequest
from scorer.tables.input_file import InputFile
from scorer.tasks.files import load_task
from scorer.tasks.task import FORMAT_VERSION
from scorer.text.prompt_builder import PromptBuilder
from tests.evaluation.test_calibration import scorer
from tests.support.jobs import EXAMPLES
from tests.support.scripted import smol_tokenizer


def init(tmp_path, content, *flags):
    (tmp_path / "rows").write_text(content)
    return scorer("init", tmp_path / "rows", "-o", tmp_path / "task.toml", *flags)


def lines(*pairs):
    return "\n".join(json.dumps({"text": text, "label": label}) for text, label in pairs)


def written(tmp_path):
    return load_task(str(tmp_path / "task.toml"))


def test_labels_get_readable_spellings(tmp_path):
    names = ["card_arrival", "PIN_BLOCKED", "LostCard", "iOS", "Top up", "{odd}", "a_b", "aB_"]
    done = init(tmp_path, lines(*((f"row {n}", name) for n, name in enumerate(names))))
    assert done.exit_code == 0, done.output
    task = written(tmp_path)
    assert sorted(task.fixed_labels()) == sorted(names)
    assert [task.candidates[name] for name in names[:5]] == [
        *("card arrival", "pin blocked", "lost card", "iOS", "Top up")
    ]
    assert task.version == FORMAT_VERSION


def test_a_label_typed_in_several_ways_is_one_label(tmp_path):
    content = (
        "Tickets\n\nText;Label\na;Late parcel\nb; late_parcel\nc;Late parcel\n;\nd;\ne;Refund\n"
    )
    done = init(tmp_path, content)
    assert "2 labels from 4 rows" in done.stdout and "a label: 1." in done.stdout, done.output
    assert written(tmp_path).fixed_labels() == ["Late parcel", "Refund"]


def test_of_equally_common_spellings_the_plainest_names_the_label(tmp_path):
    init(tmp_path, lines(*(("a", label) for label in ("SPAM", "spam.", "ｓｐａｍ", "spam", "ham"))))
    assert written(tmp_path).fixed_labels() == ["ham", "spam"]


def test_numbers_are_in_order(tmp_path):
    init(tmp_path, lines(("a", 10), ("b", 2.0), ("c", "2"), ("d", -1)))
    assert written(tmp_path).fixed_labels() == ["-1", "2", "10"]


def test_examples_are_spread_over_the_labels_and_left_out(tmp_path):
    file = EXAMPLES / "tickets.csv"
    assert scorer("init", file, "-o", tmp_path / "task.toml", "--shots=10").exit_code == 0
    task = written(tmp_path)
    assert len(task.examples) == 10 and len({shot.label for shot in task.examples}) == 8
    with open_labelled(InputFile(str(file)), task) as labelled:
        shown = [row.values for row in labelled.table.rows() if labelled.is_example(row)]
    expected = [shot.input | {"label": shot.label} for shot in task.examples]
    assert sorted(map(str, shown)) == sorted(map(str, expected))


def test_a_rows_text_stays_text(tmp_path):
    odd = '"""\r\n[fit]\n{text} \\ <|im_end|> \x00'
    init(tmp_path, lines((odd, "{a}"), (odd, "{a}"), ("plain", "b")), "--shots=1")
    prompts, given = (
        PromptBuilder(smol_tokenizer(), 8192, 49152),
        Input(ScoreRequest(), {"text": ""}),
    )
    prompt = RawTemplate(written(tmp_path)).prompt(given, prompts)
    assert prompt.shared.endswith(f"Text: {odd}\nAbout: {{a}}\n\n")
    assert smol_tokenizer().control_ids["<|im_end|>"] not in prompts.token_ids(prompt)


def test_several_columns_are_classified_together(tmp_path):
    init(
        tmp_path,
        "subject,mail_body,team\na,b,x\nc,d,y\n",
        *"--text subject --text mail_body --label team".split(),
    )
    assert written(tmp_path).prompt.endswith("Subject: {subject}\nMail body: {mail_body}\nAbout:")


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ("text,label\na,x\nb,X\n", [], 'only the label "x"'),
        ("text,labels\na,x\n", [], "Did you mean `labels`"),
        ("text,label\na,x\nb,y\n", ["--label=text"], "both --text and --label"),
        ("text,label\na,x\nb,y\n", ["--shots=2"], "would leave none"),
        (lines(*(("a", n) for n in range(30))), [], "No two rows"),
        (lines(*(("a", n // 2) for n in range(2002))), [], "over 1,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_unusable_file_is_refused(tmp_path, content, flags, cause):
    done = init(tmp_path, content, *flags)
    assert done.exit_code == 1 and cause in done.stderr, done.output
    assert not (tmp_path / "task.toml").exists()


def test_an_existing_task_is_not_replaced(tmp_path):
    (tmp_path / "task.toml").write_text("mine")
    assert "--overwrite" in init(tmp_path, "text,label\na,x\nb,y\n").stderr
    assert (tmp_path / "task.toml").read_text() == "mine"
