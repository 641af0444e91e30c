"""Writes a first task from a labelled file, as text with comments."""

import heapq
import random
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import zip_longest

import tomli_w

from scorer.datasets.gold import gold_text, label_key
from scorer.errors import ScorerError, quoted
from scorer.scoring.probabilities import number_in, scale_of
from scorer.tables.records import lacking_value
from scorer.tables.table import Row, Table
from scorer.tasks.placeholders import as_text, escaped
from scorer.tasks.task import FORMAT_VERSION, Shot

_MOST_LABELS = 1000
_LONG_EXAMPLE = 400  # Characters. Every request holds the examples, so longer rows come last.
_WORD_BREAK = re.compile(r"_+|(?<=[a-z])(?=[A-Z][a-z])")


@dataclass
class _Label:
    typed: Counter[str] = field(default_factory=Counter)
    # A heap of the rows that would make the best examples: short ones, and otherwise by lot.
    drawn: list[tuple[int, float, list[str]]] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The commonest way to type it, and of several the plainest."""
        return min(self.typed, key=lambda t: (-self.typed[t], len(t.encode()), t.isupper()))


@dataclass(frozen=True)
class InitialTask:
    text: str
    counts: dict[str, int]  # Each label's rows.
    skipped: Counter[str]  # The rows that were not used, by cause.


def initial_task(table: Table, texts: list[str], label: str, shots: int, seed: int) -> InitialTask:
    if label in texts:
        raise ScorerError(f"`{label}` cannot be both --text and --label.")
    if braced := next((column for column in texts if escaped(column) != column), None):
        raise ScorerError(f"A placeholder cannot name the column `{braced}`. Rename it.")
    lot = random.Random(seed)
    found, skipped = _read_labels(table, texts, label, shots, lot)
    counts = {each.name: each.typed.total() for each in found}
    if len(counts) < 2:
        has = (
            f"only the label {quoted(found[0].name)}" if found else "no row with a text and a label"
        )
        cause = f" Passed over: {skipped.most_common(1)[0][0]}" if skipped else ""
        raise ScorerError(
            f"{table.file.name} has {has}. A classifier needs two labels or more.{cause}"
        )
    if len(counts) == sum(counts.values()) > 20:
        raise ScorerError(
            f"No two rows have the same `{label}`. Name the labels' column with --label."
        )
    if shots >= sum(counts.values()):
        raise ScorerError(f"--shots {shots} would leave none of the {sum(counts.values()):,} rows.")
    # The commonest labels first, and one of each before any has two.
    found.sort(key=lambda each: -each.typed.total())
    ranked = [
        [
            Shot(dict(zip(texts, row, strict=True)), each.name)
            for *_, row in sorted(each.drawn)[::-1]
        ]
        for each in found
    ]
    examples = [shot for turn in zip_longest(*ranked) for shot in turn if shot][:shots]
    lot.shuffle(examples)
    names = sorted(counts, key=lambda n: number_in(n) or 0) if scale_of(counts) else sorted(counts)
    return InitialTask(_written(texts, label, names, examples), counts, skipped)


def _read_labels(
    table: Table, texts: list[str], label: str, shots: int, lot: random.Random
) -> tuple[list[_Label], Counter[str]]:
    labels: dict[int | str, _Label] = defaultdict(_Label)
    skipped: Counter[str] = Counter()
    for row in table.rows():
        try:
            gold, values = _gold_and_texts(row, label, texts)
        except ScorerError as error:
            skipped[error.message] += 1
            continue
        each = labels[label_key(gold)]
        each.typed[re.sub(r"^([+-]?\d+)[.,]0{1,2}$", r"\1", gold.strip())] += 1
        heapq.heappush(
            each.drawn, (-max(sum(map(len, values)), _LONG_EXAMPLE), lot.random(), values)
        )
        if len(each.drawn) > shots:
            heapq.heappop(each.drawn)
        if len(labels) > _MOST_LABELS:
            raise ScorerError(
                f"`{label}` has over {_MOST_LABELS:,} different values, which is the limit. Name "
                "the labels' column with --label."
            )
    return list(labels.values()), skipped


def _gold_and_texts(row: Row, label: str, texts: list[str]) -> tuple[str, list[str]]:
    if row.problem:
        raise ScorerError(row.problem)
    if (gold := gold_text(row.values.get(label), label)) is None:
        raise ScorerError(lacking_value(row.values, [label]) or "The row has no label.")
    values = [as_text(row.values.get(name), name) for name in texts]
    if not "".join(values).strip():
        raise ScorerError("The row has no text.")
    return gold, values


def _readable(name: str) -> str:
    """card_arrival, CARD_ARRIVAL and CardArrival are all "card arrival"."""
    words = " ".join(_WORD_BREAK.sub(" ", name).split())
    return name if words in ("", name) else words.lower()


def _written(texts: list[str], label: str, names: list[str], examples: list[Shot]) -> str:
    headings = ["Text"] if len(texts) == 1 else [_readable(name).capitalize() for name in texts]
    lines = "".join(f"{head}: {{{name}}}\n" for head, name in zip(headings, texts, strict=True))
    prompt = f"Each text has one category.\n\n{lines}Category:"
    spellings = {name: _readable(name) for name in names}
    uses = Counter(spellings.values())
    candidates = {
        escaped(name): escaped(spelling if uses[spelling] == 1 else name)
        for name, spelling in spellings.items()
    }
    parts = [
        f"version = {FORMAT_VERSION}\n",
        "# What the model reads. A column's name in braces stands for each row's value.\n"
        + tomli_w.dumps({"prompt": prompt}, multiline_strings=True),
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
