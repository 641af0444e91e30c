"""Starts the engine that the settings ask for."""

from scorer.engine.interface import Engine
from scorer.engine.vllm.launch import launch
from scorer.settings import Settings


async def start_engine(settings: Settings) -> Engine:
    """Returns once the engine is warm. The caller closes it."""
    return await launch(settings)
