"""Starts the engine that the settings ask for."""

from dataclasses import replace

from scorer.engine.diagnostics import Diagnostics
from scorer.engine.interface import Engine
from scorer.settings import Settings


async def start_engine(settings: Settings) -> Engine:
    """Returns once the engine is warm. The caller closes it.

    Each engine is imported only if it is chosen, since the built-in one needs Linux.
    """
    if settings.upstream is not None:
        from scorer.engine.upstream.connect import connect

        return await connect(settings.upstream, settings)
    from scorer.engine.vllm.launch import launch

    if settings.tokenizer:
        flags = (f"--tokenizer={settings.tokenizer}", *settings.vllm_args)
        settings = replace(settings, vllm_args=flags)
    return await launch(settings)


async def run_diagnostics(settings: Settings) -> Diagnostics:
    """Loads the built-in engine for `scorer check`."""
    from scorer.engine.vllm.launch import launch

    engine = await launch(settings)
    try:
        from scorer.engine.vllm.compare_paths import compare_paths  # It imports vLLM.

        return await compare_paths(engine)
    finally:
        await engine.close()
