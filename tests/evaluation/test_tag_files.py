"""Tags as people write them, and the task that `scorer init` makes of them."""

import json
import tomllib

import pytest

from scorer.datasets.tagged import open_parts
from scorer.errors import ScorerError
from scorer.tables.input_file import InputFile
from scorer.tasks.files import load_task
from scorer.tasks.parsing import parse_task
from tests.support.jobs import run, saved

GOLD = [["money"], ["money", "shipping"], [], ["late fee", "shipping"], ["shipping"], ["late fee"]]
TAGS = ["late fee", "money", "shipping"]


def init(folder, content, *flags, name="rows.csv"):
    file, task = saved(folder, name, content), folder / "task.toml"
    return run("init", file, "-o", task, "--overwrite", *flags), file, str(task)


def read_back(folder, content, *flags, name="rows.csv"):
    done, file, task = init(folder, content, *flags, name=name)
    assert done.exit_code == 0, done.output
    with open_parts(InputFile(file), load_task(task)) as (table, _, parts):
        (part,) = parts.values()
        return part.labels, [part.gold(row) for row in table.rows()]


def sheet(cells, header="text,tags"):
    quoted = (cell.replace('"', '""') for cell in cells)
    return "\n".join([header, *(f'row {n},"{cell}"' for n, cell in enumerate(quoted))])


@pytest.mark.parametrize(
    "written",
    [
        "; ".join,
        ",".join,
        " | ".join,
        "\n".join,
        "/".join,
        json.dumps,
        repr,
        lambda tags: repr(tags).replace(",", ""),
        lambda tags: "{" + ",".join(f'"{t}"' if " " in t else t for t in tags) + "}",
        lambda tags: f"[{', '.join(tags)}]",
        lambda tags: "".join(f" {tag} ;" for tag in tags) or "none",
        lambda tags: "; ".join(tags * 2) or "-",
        lambda tags: (", " if "money" in tags else ";").join(tags),
        lambda tags: ";".join(tags).upper() if tags == GOLD[1] else ";".join(tags),
    ],
)
def test_every_spelling_of_a_cell_gives_the_same_tags(tmp_path, written):
    assert read_back(tmp_path, sheet(map(written, GOLD)), "--tags=tags") == (TAGS, GOLD)


def test_lists_in_json_may_be_null_or_missing(tmp_path):
    rows = [{"text": f"row {n}", "tags": tags or None} for n, tags in enumerate(GOLD)]
    content = "\n".join(map(json.dumps, [*rows, {"text": "last"}]))
    assert read_back(tmp_path, content, "--tags=tags", name="rows.jsonl") == (TAGS, [*GOLD, []])


@pytest.mark.parametrize(("yes", "no"), [("1", "0"), ("x", ""), ("TRUE", "False"), ("1.0", "0.0")])
def test_a_column_for_each_tag(tmp_path, yes, no):
    lines = (
        ",".join([f"row {n}", *(yes if t in g else no for t in TAGS)]) for n, g in enumerate(GOLD)
    )
    content = "\n".join(["Text,Late Fee,money,shipping", *lines])
    assert read_back(tmp_path, content, *(f"--tags={tag}" for tag in TAGS)) == (TAGS, GOLD)


def test_numbered_columns_make_one_output(tmp_path):
    lines = (",".join([f"row {n}", *[*tags, "", ""][:2]]) for n, tags in enumerate(GOLD))
    content = "\n".join(["text,tag 1,tag 2", *lines])
    assert read_back(tmp_path, content, "--tags=tag 1", "--tags=tag 2") == (TAGS, GOLD)


@pytest.mark.parametrize(
    ("cells", "tags"),
    [
        (["Returns, refunds; I/O", "I/O", "Returns, refunds"], ["I/O", "Returns, refunds"]),
        (["card; payment", "card payment", "card"], ["card", "card payment", "payment"]),
        (["a b", "b c", "a", "b", "c"], ["a", "b", "c"]),
        (["#a #b", "#b"], ["#a", "#b"]),
        (["[a]; [b]", "[b]"], ["[a]", "[b]"]),
    ],
)
def test_a_mark_inside_a_tags_name_stays(tmp_path, cells, tags):
    assert read_back(tmp_path, sheet(cells), "--tags=tags")[0] == tags


@pytest.mark.parametrize("written", ["; ".join, ", ".join, "|".join, json.dumps, repr])
def test_tags_as_a_label_column_stop_with_advice(tmp_path, written):
    done, _, _ = init(tmp_path, sheet(map(written, GOLD)), "--label=tags")
    assert done.exit_code == 1 and "--tags tags" in done.output
    assert not (tmp_path / "task.toml").exists()


@pytest.mark.parametrize(
    "labels",
    [
        ["Billing, card", "Billing, invoice", "Billing"],
        ["1,5", "1", "5"],
        ["yes", "yes, but later"],
    ],
)
def test_labels_with_commas_are_still_labels(tmp_path, labels):
    done, _, task = init(tmp_path, sheet(labels), "--label=tags")
    assert done.exit_code == 0 and set(load_task(task).fixed_labels()) == set(labels)


def test_a_bad_flag_or_a_new_tag_is_its_rows_error(tmp_path):
    task = parse_task({"prompt": "{text}", "outputs": {"tags": {"tags": ["a", "b"]}}})
    for content, cause in (
        ("text,a,b\nt,1,maybe", '`b` holds "maybe"'),
        ("text,tags\nt,a;c", '"c"'),
    ):
        with open_parts(InputFile(saved(tmp_path, "f.csv", content)), task) as (table, _, parts):
            row = next(table.rows())
            with pytest.raises(ScorerError, match=cause):
                parts["tags"].gold(row)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ("[outputs.a]", "either `candidates` or `tags`"),
        ("[outputs.a]\ntags = []", "either `candidates` or `tags`"),
        ("[outputs.a]\ntags = ['x', ' ']", "empty"),
        ("[outputs.a]\ntags = ['x']\nthresholds = {y = 0.1}", "no such tag"),
        ("[outputs.a]\ntags = {x = 'Why?', y = 'Why?'}", "twice"),
        ("[outputs.a]\ntags = ['x']\nfit = {model = 'm', bias = [1, 2]}", "one `fit.bias`"),
        ("candidates = ['x']\n[outputs.a]\ntags = ['x']", "`candidates`, which has no meaning"),
    ],
)
def test_a_bad_output_is_named(fields, cause):
    with pytest.raises(ScorerError, match=cause):
        parse_task(tomllib.loads(f"prompt = '{{text}}'\n{fields}"))
