"""Sorts an assistant's text, as it arrives, into its thought, its content and its tool calls."""

from dataclasses import dataclass

from scorer.chat.detokenizer import unfinished_length
from scorer.text.tokenizer import any_of


@dataclass(frozen=True)
class Thought:
    """A thought that the reply may begin with, or that the prompt has opened already."""

    start: str
    end: str
    opened: bool


class OutputParser:
    def __init__(self, thought: Thought | None, call_starts: list[str]) -> None:
        self._thought = thought
        self._thinking = bool(thought and thought.opened)
        self._after_thought = False
        self._call_starts = call_starts
        self._call_start = any_of(call_starts)
        self._unsorted = ""
        self.calls = ""  # Everything from the first call on.

    def add(self, text: str, last: bool) -> tuple[str, str]:
        """The thought and the content that are now certain."""
        self._unsorted += text
        thought = self._take_thought(self._thought, last) if self._thought else ""
        return thought, "" if self._thought else self._take_content(last)

    def _take_thought(self, thought: Thought, last: bool) -> str:
        if not self._thinking:
            opening = self._unsorted.lstrip()
            if not opening.startswith(thought.start):
                if last or not thought.start.startswith(opening):
                    self._thought = None
                return ""
            self._unsorted, self._thinking = opening.removeprefix(thought.start), True
        text, ended, rest = self._unsorted.partition(thought.end)
        if not ended:
            return self._take_all_but([thought.end], last)
        self._unsorted, self._thought, self._after_thought = rest, None, True
        return text

    def _take_content(self, last: bool) -> str:
        if self._after_thought:
            self._unsorted = self._unsorted.lstrip("\n")
            self._after_thought = not self._unsorted
        if self.calls:
            start = 0
        elif found := self._call_start.search(self._unsorted):
            start = found.start()
        else:
            return self._take_all_but(self._call_starts, last)
        text, self.calls = self._unsorted[:start], self.calls + self._unsorted[start:]
        self._unsorted = ""
        return text

    def _take_all_but(self, markers: list[str], last: bool) -> str:
        certain = len(self._unsorted) - (0 if last else unfinished_length(self._unsorted, markers))
        text, self._unsorted = self._unsorted[:certain], self._unsorted[certain:]
        return text
