"""Adds up what score requests will cost, without filling a template or cutting a window."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from scorer.admission.cost import TOKEN_BYTES
from scorer.admission.estimate import Estimate, Pieces
from scorer.api import Message, ScoreRequest
from scorer.questions.windows import window_starts
from scorer.scoring.separator import continued_text, separators
from scorer.tasks.expand import Candidates, row_candidates
from scorer.tasks.fit import skips_labels
from scorer.tasks.placeholders import as_text, escaped, split, value_of
from scorer.tasks.task import Task

# What goes around the texts, in tokens.
_MESSAGE_TOKENS = 6
_QUESTION_TOKENS = 48
_OPTION_TOKENS = 4
_FILL_CHARACTERS = 16  # Filling the shortest template takes as long as encoding this many.
# What goes around the texts in a reply, in bytes.
_SCORE_BYTES = 600
_ENTRY_BYTES = 190
_WINDOW_BYTES = 64
_NUMBER_BYTES = 21

CountInput = Callable[[Estimate, ScoreRequest], None]  # For one input to a task.


def count_score(estimate: Estimate, request: ScoreRequest) -> None:
    """A request without a task."""
    estimate.add_read([(" ".join(_prompt_texts(request.prompt, request.messages)), 1)])
    estimate.add(tokens=len(request.messages or ()) * _MESSAGE_TOKENS)
    ending = continued_text(request.prompt, request.messages)
    _Candidates(request.candidates, templated=False).count(estimate, request, {}, ending)


def count_question(estimate: Estimate, text: Pieces, options: int, times: int) -> None:
    """`text` is the state, the instructions and the options of a lettered question."""
    estimate.add_read(text, times)
    estimate.add(tokens=times * (_QUESTION_TOKENS + options * _OPTION_TOKENS))


class TaskCounter:
    """Reads a task's templates once, to count any number of inputs."""

    def __init__(self, task: Task) -> None:
        self._task = task
        texts = _prompt_texts(task.prompt, task.messages)
        if question := task.question:
            described = question.descriptions
            texts = [question.state, question.instructions, *described, *described.values()]
        self._prompt = _Texts(texts, templated=True)
        self._ending = split(continued_text(task.prompt, task.messages))
        self._candidates = _Candidates(task.candidates, templated=True)
        self._shots = self._prompt.repeated([shot.input for shot in task.examples])
        if task.examples:
            spelled = task.candidates if isinstance(task.candidates, dict) else {}
            answers = Counter(shot.label for shot in task.examples)
            for label, times in answers.items():
                group = spelled.get(escaped(label)) or escaped(label)
                answer = _Texts([group] if isinstance(group, str) else group[:1], templated=True)
                inputs = [shot.input for shot in task.examples if shot.label == label]
                self._shots += [*answer.repeated(inputs), (task.separator or " ", times)]

    def count_states(self, estimate: Estimate, values: Mapping[str, Any]) -> None:
        """Reading an input's hidden states."""
        text = [*self._prompt.pieces(values, {}), *self._shots]
        if self._task.question:
            labels = self._candidates.labels.pieces(values, {})
            count_question(estimate, [*text, *labels], self._candidates.entries, 1)
        else:
            estimate.add_read(text)
        filling = self._braces() + self._candidates.filling_characters(values)
        estimate.add(characters=filling, tokens=self._message_tokens())

    def _braces(self) -> int:
        prompts = 1 + len(self._task.examples)
        return self._prompt.braces * prompts + self._candidates.spellings.braces

    def _message_tokens(self) -> int:
        messages, shots = len(self._task.messages or [None]), len(self._task.examples)
        return (messages + shots * (messages + 1)) * _MESSAGE_TOKENS

    def count(self, estimate: Estimate, request: ScoreRequest) -> None:
        task, values, candidates = self._task, request.input or {}, self._candidates
        request = task.applied_to(request)
        if task.fit and task.fit.hidden:
            self.count_states(estimate, values)
            if skips_labels(task, request):
                estimate.add(reply_bytes=_SCORE_BYTES + candidates.entries * _NUMBER_BYTES)
                estimate.add_quoted(candidates.labels.pieces(values, {}))
                return
        estimate.add(characters=self._braces())
        if task.candidates is None:
            given = row_candidates(task, values) if task.candidates_from else request.candidates
            candidates = _Candidates(given, templated=False)
        windows, shares = 1, {}
        if window := task.window:
            length = len(_value(values, window.column))
            windows = len(window_starts(length, window))
            covered = length + (windows - 1) * window.overlap
            shares[window.column] = covered / (windows * length or 1)
            estimate.add(reply_bytes=windows * _WINDOW_BYTES)
        prompt = [*self._prompt.pieces(values, shares), *self._shots]
        if question := task.question:
            orders = min(question.orders, candidates.entries)
            text = [*prompt, *candidates.labels.pieces(values, shares)]
            count_question(estimate, text, candidates.entries, windows * orders)
            candidates.count_reply(estimate, request, values, listed=[])
        else:
            estimate.add_read(prompt, windows)
            estimate.add(tokens=windows * self._message_tokens())
            candidates.count(estimate, request, values, self._last_characters(values), windows)

    def _last_characters(self, values: Mapping[str, Any]) -> str:
        """Enough of the prompt's end to tell whether it settles the separator."""
        stretches, columns = self._ending
        return (_value(values, columns[-1])[-2:] if columns else "") + stretches[-1][-2:]


class _Texts:
    """Several texts or templates, taken together."""

    def __init__(self, texts: Iterable[str], templated: bool) -> None:
        self._columns: Counter[str] = Counter()
        self.braces = 0  # Characters that filling takes time over, whatever comes of them.
        literals = []
        for text in texts:
            if templated and ("{" in text or "}" in text):
                stretches, columns = split(text)
                self._columns.update(columns)
                literals.append("".join(stretches))
                self.braces += len(text) - len(literals[-1])
            else:
                literals.append(text)
        self._literal = " ".join(literals)

    def pieces(self, values: Mapping[str, Any], shares: Mapping[str, float]) -> Pieces:
        """`shares` has the part of a column's value that is used, where that is not all of it."""
        filled = ((_value(values, c), n * shares.get(c, 1)) for c, n in self._columns.items())
        return [(self._literal, 1), *filled]

    def repeated(self, inputs: list[dict[str, Any]]) -> list[tuple[str, float]]:
        """The pieces of one copy for each input."""
        if not inputs:
            return []
        joined = (("".join(_value(v, c) for v in inputs), n) for c, n in self._columns.items())
        return [(self._literal, len(inputs)), *joined]


class _Candidates:
    def __init__(self, given: Candidates | None, templated: bool) -> None:
        self.entries = self._spellings = len(given or ())
        texts = list(given or ())
        self.labels = self.spellings = _Texts(texts, templated)
        if isinstance(given, dict):
            texts = [s for g in given.values() for s in ([g] if isinstance(g, str) else g)]
            self._spellings, self.spellings = len(texts), _Texts(texts, templated)
        self._initials = {text[0] for text in texts if text}

    def count(
        self,
        estimate: Estimate,
        request: ScoreRequest,
        values: Mapping[str, Any],
        ending: str,
        times: int = 1,
    ) -> None:
        text = [*self.spellings.pieces(values, {}), (request.separator or "", self._spellings)]
        estimate.add_read(text, times * len(separators(request, ending, self._initials)))
        self.count_reply(estimate, request, values, text if request.mode == "sequence" else [])

    def filling_characters(self, values: Mapping[str, Any]) -> float:
        """Candidates are filled in even where the model does not read them."""
        pieces = [*self.labels.pieces(values, {}), *self.spellings.pieces(values, {})]
        return sum(len(text) * times for text, times in pieces) + self._spellings * _FILL_CHARACTERS

    def count_reply(
        self, estimate: Estimate, request: ScoreRequest, values: Mapping[str, Any], listed: Pieces
    ) -> None:
        tokens = request.top_logprobs + (self.entries if request.eos or not listed else 0)
        estimate.add(
            reply_bytes=_SCORE_BYTES
            + self.entries * _ENTRY_BYTES
            + tokens * TOKEN_BYTES
            + len(request.logprob_token_ids or ()) * _NUMBER_BYTES
        )
        # Each label has an entry and a probability, and one is the choice.
        estimate.add_quoted(self.labels.pieces(values, {}), 2 + 1 / (self.entries or 1))
        estimate.add_listed(listed, TOKEN_BYTES * self.entries / (self._spellings or 1))


def _value(values: Mapping[str, Any], column: str) -> str:
    return as_text(value_of(values, column), column)


def _prompt_texts(prompt: str | None, messages: list[Message] | None) -> list[str]:
    texts = [prompt or ""]
    for message in messages or ():
        content = message.content or ""
        texts += [content] if isinstance(content, str) else [part.text or "" for part in content]
    return texts
