"""Exact probabilities for a prompt's candidate answers, from one forward pass."""

from scorer.client.client import AsyncClient, Client
from scorer.client.local import start
from scorer.errors import ScorerError
from scorer.protocol.api import GuardResult, Score

__all__ = ["AsyncClient", "Client", "GuardResult", "Score", "ScorerError", "start"]
