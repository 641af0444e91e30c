"""Writes a first task from a labelled file, as text with comments."""

import random
import re
from collections import Counter
from dataclasses import dataclass
from itertools import zip_longest

import msgspec
import tomli_w

from scorer.datasets.survey import Label, Survey, counts_of, readable, spelled
from scorer.errors import ScorerError, quoted
from scorer.tables.records import loose
from scorer.tables.table import Table
from scorer.tasks.output import Output, output_question, tag_question
from scorer.tasks.placeholders import escaped
from scorer.tasks.task import FORMAT_VERSION, Shot

_PROMPT_COMMENT = "# What the model reads. A column's name in braces stands for each row's value.\n"
_DETAIL_COMMENT = '# A `detail` of "high" shows it small print, and takes many times as long.\n'
_MOST_LISTED = 50  # Labels, in a question about an image.
# After these, the last token's hidden states say more of a text, whatever its subject. The service
# caches them, so they cost little.
_GISTS = [
    ("The jug came with a crack down the side", "item arrived damaged"),
    ("How can I make the app stop sending me emails?", "turn off notifications"),
    ("Shares fell sharply after the results", "stock price drop"),
    ("I tried three times and it still will not let me log in", "login not working"),
    ("What a wonderful film, I cried twice", "positive film review"),
    ("is there any way of getting there by train", "travel by train"),
]


@dataclass(frozen=True)
class InitialTask:
    text: str
    counts: dict[str, dict[str, int]]  # For each output, the rows of each of its labels.
    tagged: list[str]  # The outputs that have tags.
    skipped: Counter[str]  # The rows that were not used, by cause.


def initial_task(
    table: Table,
    texts: list[str],
    images: list[str],
    labels: list[str],
    tags: list[str],
    shots: int,
) -> InitialTask:
    """All but `shots` are columns."""
    uses = Counter(map(loose, [*texts, *labels, *tags]))
    if twice := next((column for column in (*labels, *tags) if uses[loose(column)] > 1), None):
        flags = (
            f for f, c in (("--text", texts), ("--label", labels), ("--tags", tags)) if twice in c
        )
        raise ScorerError(f"`{twice}` cannot be both {' and '.join(flags)}.")
    if images and shots:
        raise ScorerError("--shots is for a task without images.")
    survey, has_outputs = Survey(table, texts), len(labels) != 1 or bool(tags)
    found = {column: _labels(table, survey, column, shots) for column in labels}
    counts = {column: counts_of(each) for column, each in found.items()}
    if images:
        prompt = _image_prompt(images, texts, [] if has_outputs else list(counts[labels[0]]))
    else:
        written = {"prompt": first_prompt(texts, has_outputs, shots > 0)}
        prompt = tomli_w.dumps(written, multiline_strings=True)
    if not has_outputs:
        examples = _examples(found[labels[0]], texts, shots, table.file.seed)
        text = _with_one_output(prompt, labels[0], list(counts[labels[0]]), examples)
        return InitialTask(text, counts, [], Counter(survey.skipped.values()))
    if shots:
        raise ScorerError("--shots is for a task with one --label and no --tags.")
    outputs = {
        name: Output(question=output_question(readable(name)), candidates=dict(spelled(list(each))))
        for name, each in counts.items()
    }
    for name, (columns, each) in _tag_groups(table, survey, tags, taken=[*texts, *labels]).items():
        counts[name], outputs[name] = each, tags_output(list(each), columns)
    tagged = [name for name, output in outputs.items() if output.tags]
    return InitialTask(
        _with_outputs(prompt, outputs), counts, tagged, Counter(survey.skipped.values())
    )


def _text_lines(texts: list[str]) -> str:
    if braced := next((column for column in texts if escaped(column) != column), None):
        raise ScorerError(f"A placeholder cannot name the column `{braced}`. Rename it.")
    headings = ["Text"] if len(texts) == 1 else [readable(name).capitalize() for name in texts]
    return "".join(f"{head}: {{{name}}}\n" for head, name in zip(headings, texts, strict=True))


def _image_prompt(images: list[str], texts: list[str], labels: list[str]) -> str:
    """As TOML. It is written inline, so that the task's other keys can follow it."""

    def written(text: str) -> str:
        return tomli_w.dumps({"": text}).partition(" = ")[2].strip()

    _text_lines(images)  # Checks their names.
    listed = escaped(", ".join(spelled(labels).values())) if len(labels) <= _MOST_LISTED else ""
    asked = _text_lines(texts) + "What does the picture show?"
    asked += f" Answer with one of these: {listed}." * bool(listed)
    urls = (f'{{ url = {written(f"{{{name}}}")}, detail = "low" }}' for name in images)
    parts = [f'{{ type = "image_url", image_url = {url} }}' for url in urls]
    parts.append(f'{{ type = "text", text = {written(asked)} }}')
    lines = "".join(f"    {part},\n" for part in parts)
    return f'{_DETAIL_COMMENT}messages = [{{ role = "user", content = [\n{lines}] }}]\n'


def first_prompt(texts: list[str], has_outputs: bool, has_shots: bool = False) -> str:
    lines = _text_lines(texts)
    if has_outputs:
        return f"Read the text.\n\n{lines}"
    shown = "".join(f"Text: {text}\nAbout: {gist}\n\n" for text, gist in _GISTS * (not has_shots))
    return f"Each text is followed by what it is about.\n\n{shown}{lines}About:"


def tags_output(tags: list[str], columns: list[str] | None = None) -> Output:
    return Output(label=columns, tags={t: tag_question(said) for t, said in spelled(tags).items()})


def _labels(table: Table, survey: Survey, column: str, shots: int) -> list[Label]:
    found = survey.labels(column, shots, table.file.seed)
    if len(found) < 2:
        has = (
            f"only the label {quoted(found[0].name)}" if found else "no row with a text and a label"
        )
        causes = Counter(survey.skipped.values()).most_common(1)
        raise ScorerError(
            f"{table.file.name} has {has} in `{column}`. A classifier needs two labels or more."
            + (f" Passed over: {causes[0][0]}" if causes else "")
        )
    if len(found) == sum(each.typed.total() for each in found) > 20:
        raise ScorerError(
            f"No two rows have the same `{column}`. Name the labels' column with --label."
        )
    return found


def _tag_groups(
    table: Table, survey: Survey, columns: list[str], taken: list[str]
) -> dict[str, tuple[list[str] | None, dict[str, int]]]:
    """For each output: its gold columns, unless its name says, and the rows of each tag.
    Columns of flags make one output, and so do those that differ only in a number."""
    stems: dict[str, list[str]] = {}
    for column in columns:
        stems.setdefault(re.sub(r"[\W_]*\d+$", "", column) or column, []).append(column)
    flags = [c for same in stems.values() if all(map(survey.has_flags, same)) for c in same]
    groups: dict[str, tuple[list[str] | None, dict[str, int]]] = {}
    for stem, same in stems.items():
        if same[0] not in flags:
            name = stem if len(same) > 1 and stem not in taken else same[0]
            groups[name] = same if len(same) > 1 else None, survey.tag_counts(same)
    if flags:
        names = ("tags", "flags", " ".join(["tags of", *flags]))
        name = next(name for name in names if name not in groups and not table.has(name))
        groups[name] = None, survey.flag_counts(flags)
    for name, (numbered, counts) in groups.items():
        if not counts or (len(counts) == 1 and not sum(counts.values())):
            column = (numbered or [*counts, name])[0]
            raise ScorerError(
                f"No row of {table.file.name} has a tag in `{column}`. Give some rows their tags, "
                "or list the tags in a task of your own."
            )
    return groups


def _examples(found: list[Label], texts: list[str], shots: int, seed: int) -> list[Shot]:
    """The commonest labels first, and one of each before any has two."""
    if shots >= (rows := sum(each.typed.total() for each in found)):
        raise ScorerError(f"--shots {shots} would leave none of the {rows:,} rows.")
    ranked = [
        [
            Shot(dict(zip(texts, row, strict=True)), each.name)
            for *_, row in sorted(each.drawn)[::-1]
        ]
        for each in sorted(found, key=lambda each: -each.typed.total())
    ]
    examples = [shot for turn in zip_longest(*ranked) for shot in turn if shot][:shots]
    random.Random(seed).shuffle(examples)
    return examples


def _opening(prompt: str) -> list[str]:
    return [f"version = {FORMAT_VERSION}\n", _PROMPT_COMMENT + prompt]


def _with_one_output(prompt: str, label: str, names: list[str], examples: list[Shot]) -> str:
    candidates = {escaped(name): escaped(said) for name, said in spelled(names).items()}
    parts = [
        *_opening(prompt),
        "# The column with the right answer.\n" + tomli_w.dumps({"label": label}),
        "# A fitted task may then leave the logprobs out of its replies, which is faster.\n"
        "candidate_logprobs = false\n",
        "# Each label, and the words that the model would say for it.\n"
        + tomli_w.dumps({"candidates": candidates}),
    ]
    for number, shot in enumerate(examples):
        said = "# Shown before each row. `eval` and `calibrate` leave these rows out.\n"
        values = "".join(f"input.{tomli_w.dumps({k: v})}" for k, v in shot.input.items())
        parts.append(
            f"{said * (not number)}[[examples]]\n{values}{tomli_w.dumps({'label': shot.label})}"
        )
    return "\n".join(parts)


def _with_outputs(prompt: str, outputs: dict[str, Output]) -> str:
    parts = _opening(prompt)
    for name, output in outputs.items():
        said = (
            "# A row may have any number of these tags. Each has a question, for a yes or a no.\n"
            if output.tags
            else "# A row has one of these labels. Each has the words that the model would say.\n"
        )
        parts.append(said + tomli_w.dumps({"outputs": {name: msgspec.to_builtins(output)}}))
    return "\n".join(parts)
