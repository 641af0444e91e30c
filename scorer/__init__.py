"""Exact probabilities for a prompt's candidate answers, from one forward pass."""

from scorer.api import Score
from scorer.client import Client
from scorer.errors import ScorerError

__all__ = ["Client", "Score", "ScorerError"]
