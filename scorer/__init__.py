"""Exact probabilities for a prompt's candidate answers, from one forward pass."""

from scorer.api import GuardResult, Score
from scorer.client import AsyncClient, Client
from scorer.errors import ScorerError
from scorer.notebook import start

__all__ = ["AsyncClient", "Client", "GuardResult", "Score", "ScorerError", "start"]
