"""Asks the service about a labelled file's rows, and gathers what the fits learn from."""

import asyncio
import dataclasses
import math
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from scorer.client.transport import Call, error_in
from scorer.datasets.survey import readable
from scorer.errors import ScorerError
from scorer.guard.normalize import normalize_text
from scorer.jobs.backend import Backend, Send
from scorer.jobs.driver import progress
from scorer.jobs.items import task_input
from scorer.jobs.pipeline import FailedOnRow, answer_rows
from scorer.jobs.work import Item, Scoring, Work, in_halves, rows_at_once
from scorer.protocol.api import Score, StatesReply, score_in
from scorer.scoring.probabilities import log_probabilities, log_sum
from scorer.scoring.separator import automatic_separator, continued_text
from scorer.tables.table import Row
from scorer.tasks.candidates import row_candidates
from scorer.tasks.fit import Fit
from scorer.tasks.output import Output
from scorer.tasks.placeholders import fill
from scorer.tasks.readouts import SINGLE, Float32Array
from scorer.tasks.task import Task, spellings_of
from scorer.training.cross_validation import Floats
from scorer.training.score_cache import CachedWork, check_weights

T = TypeVar("T")
Normalize = Literal["tokens", "chars"]
_READOUT_WIDTH = 128


class Scored(NamedTuple):
    """What the fits need of a row's score."""

    labels: list[str]
    logs: dict[Normalize | None, Floats]  # None: as the task has it.
    readout: Float32Array


class Asker:
    """Its methods give answers by row number, and put each row's own failure in `errors`.
    Its task has one output at most."""

    def __init__(
        self, backend: Backend, task: Task, store: sqlite3.Connection | None, keep_going: bool
    ) -> None:
        self._backend, self._store, self._keep_going = backend, store, keep_going
        unused = dict.fromkeys(("version", "label", "labels_are", "threshold", "abstain", "fit"))
        outputs = {
            name: Output(question=output.question, candidates=output.candidates, tags=output.tags)
            for name, output in task.outputs.items()
        }
        self._task = replace(task, candidate_logprobs=None, outputs=outputs, **unused)
        self._reading = self._task.for_states()
        self._columns, self._labels = task.columns(), task.fixed_labels()
        self._will_guard = replace(task, fit=Fit("")).is_guard()
        self.has_readout = not outputs  # Whether other tokens can be read at the answer's place.
        self._join: Literal["", " "] | None = None
        if store:
            check_weights(store, backend.served)

    def settle_join(self, rows: Sequence[Row], most_asked: int) -> Literal["", " "]:
        """One separator for all rows whose text does not settle it, from now on. They get a space
        if other rows do, and otherwise the join that the model prefers on most of a sample."""
        task, unsettled, is_spaced = self._task, list[Row](), False
        for row in rows if task.separator is None and task.scores_spellings() else ():
            with suppress(ScorerError):  # It will fail in the same way when it is scored.
                values = task_input(task, self._columns, row)
                spellings = list(filter(None, spellings_of(row_candidates(task, values))))
                ending = fill(continued_text(task.prompt, task.messages), values)
                join = automatic_separator(ending, spellings)
                is_spaced |= join == " "
                # At the start of a turn it is up to the chat template, which one row shows.
                if join is None or (not ending and not unsettled):
                    unsettled.append(row)
        if unsettled and not is_spaced:
            asked = self._scores(task, unsettled[:most_asked], {})
            joins = [score.separator for _, score in asked]
            is_spaced = joins.count(" ") >= joins.count("")
        self._join = " " if is_spaced else ""
        return self._join

    def layers(self) -> StatesReply | None:
        """Which layers the service reads. None if it reads none."""

        async def ask() -> StatesReply | ScorerError:
            async with self._backend.connect() as send:
                return await HiddenStateWork(self._reading).ask(send, [])

        if isinstance(reply := asyncio.run(ask()), StatesReply):
            return reply
        if reply.code != "no_hidden_states":
            raise reply
        return None

    def states(
        self, rows: Sequence[Row], layers: StatesReply, errors: dict[int, str]
    ) -> dict[int, Float32Array]:
        answers = self._answers(
            HiddenStateWork(self._reading),
            (self._reading, layers),
            lambda data: msgspec.convert(data, bytes),
            rows,
            errors,
        )
        return {row.number: np.frombuffer(states, SINGLE) for row, states in answers}

    def name_states(self, layers: StatesReply) -> Float32Array | None:
        """For each label or tag, those of an input that is only its name."""
        task = self._task.for_output(*self._task.outputs) if self._task.outputs else self._task
        if not (columns := task.text_columns):
            return None
        names = enumerate(map(readable, task.fixed_labels() or ()), 1)
        rows = [Row(number, {}, dict.fromkeys(columns, name)) for number, name in names]
        errors: dict[int, str] = {}
        found = self.states(rows, layers, errors)
        return None if errors else np.array(list(found.values()))

    def survey(self, rows: Sequence[Row]) -> tuple[dict[int, Scored], list[int]]:
        """Also gives the tokens that are likeliest on average at the answer position."""
        task = replace(self._task, top_logprobs=_READOUT_WIDTH if self.has_readout else None)
        scored, mass = {}, defaultdict[int, float](float)
        for row, score in self._scores(task, rows, {}):
            scored[row.number] = self._scored(row, score)
            for entry in score.top_logprobs or ():
                mass[entry.id] += math.exp(entry.logprob)
        return scored, sorted(mass, key=lambda token: -mass[token])[:_READOUT_WIDTH]

    def scores(
        self, rows: Sequence[Row], token_ids: list[int], errors: dict[int, str]
    ) -> dict[int, Scored]:
        task = replace(self._task, logprob_token_ids=token_ids if self.has_readout else None)
        answers = self._scores(task, rows, errors)
        return {row.number: self._scored(row, score) for row, score in answers}

    def _scores(
        self, task: Task, rows: Sequence[Row], errors: dict[int, str]
    ) -> Iterator[tuple[Row, Score]]:
        return self._answers(Scoring(task, self._join), (task, self._join), score_in, rows, errors)

    def _answers(
        self,
        work: Work[T],
        setting: object,
        read: Callable[[Any], T],
        rows: Sequence[Row],
        errors: dict[int, str],
    ) -> Iterator[tuple[Row, T]]:
        backend = self._backend
        if self._will_guard:
            rows = list(map(_as_guards_read, rows))
        if self._store:
            work = CachedWork(work, self._store, (backend.served, setting), read)
        try:
            with (
                progress(len(rows)) as bar,
                closing(answer_rows(backend, work, rows, self._keep_going)) as answered,
            ):
                for row, answer in answered:
                    bar.update()
                    if isinstance(answer, ScorerError):
                        errors[row.number] = answer.message
                    else:
                        yield row, answer
        except FailedOnRow as error:
            raise ScorerError(
                f"{error.message} If that row always fails, --keep-going counts it as an error."
            ) from None

    def _scored(self, row: Row, score: Score) -> Scored:
        if score.outputs:
            score = score.output(*score.outputs)
        logs: dict[Normalize | None, Floats] = {
            None: np.array(log_probabilities(score.probabilities))
        }
        for name, lengths in self._lengths(row, score).items():
            raw = {entry.candidate: entry.logprob for entry in score.candidates}
            scaled = [
                raw[label] / max(n, 1) / (self._task.temperature or 1)
                for label, n in lengths.items()
            ]
            logs[name] = np.array(scaled) - log_sum(scaled)
        readout = np.array(score.token_id_logprobs or (), np.float32)
        return Scored(self._labels or list(score.probabilities), logs, readout)

    def _lengths(self, row: Row, score: Score) -> dict[Normalize, dict[str, int]]:
        """What each `normalize` would divide by, if the task could be given one."""
        task = self._task
        is_plain = task.scores_spellings() and task.has_one_prompt()
        if task.normalize or task.mode == "first_token" or not is_plain:
            return {}
        given = row_candidates(task, task_input(task, self._columns, row)) or []
        groups = given if isinstance(given, dict) else {label: [label] for label in given}
        if any(len(group) != 1 or group[0].isspace() for group in groups.values()):
            return {}
        return {
            "tokens": {entry.candidate: len(entry.tokens) for entry in score.candidates},
            "chars": {label: len(group[0].lstrip()) for label, group in groups.items()},
        }


def _as_guards_read(row: Row) -> Row:
    """A fit must learn from the text that it will be applied to."""
    if not isinstance(text := row.values.get("text"), str):
        return row
    plain = normalize_text(text, escapes=False).text
    return dataclasses.replace(row, values=row.values | {"text": plain})


class HiddenStateWork:
    """Asks for rows' hidden states."""

    def __init__(self, task: Task) -> None:
        self._task, self._columns, self._data = task, task.columns(), task.as_data()
        self.most_rows = rows_at_once(task)

    def item(self, row: Row) -> Item:
        return task_input(self._task, self._columns, row)

    async def answers(self, send: Send, items: list[Item]) -> list[bytes | ScorerError]:
        async def ask(part: list[Item]) -> list[bytes | ScorerError] | ScorerError:
            if isinstance(reply := await self.ask(send, part), ScorerError):
                return reply
            return [
                error_in(msgspec.to_builtins(entry)) if entry.error else entry.states or b""
                for entry in reply.data
            ]

        return await in_halves(ask, items)

    async def ask(self, send: Send, inputs: list[Item]) -> StatesReply | ScorerError:
        def read(data: Any) -> StatesReply:
            reply = msgspec.convert(data, StatesReply)
            if len(reply.data) != len(inputs):
                raise ValueError("The reply does not have one entry for each input.")
            return reply

        call = Call("/v1/score/states", {"task": self._data, "inputs": inputs}, read)
        reply: StatesReply | ScorerError = (await send([call]))[0]
        return reply
