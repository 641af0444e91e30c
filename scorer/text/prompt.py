"""A prompt ready to encode."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Prompt:
    text: str  # Control tokens in it are live only where `Tokenizer.activate` made them so.
    ending: str  # The user's own text that candidates continue; empty at the start of a turn.
    is_chat: bool = False

    @property
    def param(self) -> str:
        return "messages" if self.is_chat else "prompt"
