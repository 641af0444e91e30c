"""Exact probabilities for a prompt's candidate answers, from one forward pass."""

from typing import TYPE_CHECKING

from scorer.client.client import AsyncClient, Client
from scorer.client.images import image_url
from scorer.client.local import start
from scorer.errors import ScorerError
from scorer.protocol.api import Score
from scorer.protocol.guard import GuardResult

if TYPE_CHECKING:
    from scorer.training.classifier import Classifier

__all__ = [
    "AsyncClient",
    "Classifier",
    "Client",
    "GuardResult",
    "Score",
    "ScorerError",
    "image_url",
    "start",
]


def __getattr__(name: str) -> object:
    if name != "Classifier":
        raise AttributeError(f"module 'scorer' has no attribute {name!r}")
    from scorer.training.classifier import Classifier  # scikit-learn takes seconds to import.

    return Classifier
