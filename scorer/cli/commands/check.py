"""scorer check"""

import asyncio
import sys
from typing import TYPE_CHECKING, Any

import click
import msgspec

from scorer.cli.settings_options import settings_command
from scorer.cli.terminal import aligned
from scorer.settings import Settings

if TYPE_CHECKING:
    from scorer.engine.diagnostics import Diagnostics

_ENGINE_FLAGS = (
    "model", "dtype", "max_model_len", "no_tree_pass", "pass_tokens", "tree_cache_tokens", "verbose"
)  # fmt: skip


@settings_command(_ENGINE_FLAGS)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as one JSON object.")
def command(as_json: bool, **settings: Any) -> None:
    """Load a model, and verify on this machine that both ways to score it agree.

    Exits with 1 if they do not. Flags that are not listed here go to vLLM's engine.

    Example: scorer check --model HuggingFaceTB/SmolLM3-3B
    """
    from scorer.engine.factory import run_diagnostics
    from scorer.server.logs import configure_logs

    configure_logs(as_json=False)
    diagnostics = asyncio.run(run_diagnostics(Settings(**settings)))
    found = msgspec.to_builtins(diagnostics) | {"passed": diagnostics.passed}
    click.echo(msgspec.json.encode(found) if as_json else _report(diagnostics))
    sys.exit(0 if diagnostics.passed else 1)


def _report(diagnostics: "Diagnostics") -> str:
    rows = [
        (trial.request, path, cost.tokens, trial.floor, f"{cost.milliseconds:,.0f}")
        for trial in diagnostics.trials
        for path, cost in (("tree", trial.tree), ("portable", trial.portable))
        if cost
    ]
    gaps = [trial.largest_gap for trial in diagnostics.trials if trial.largest_gap is not None]
    if not diagnostics.passed:
        verdict = "FAILED: the paths disagree. Serve this model with --no-tree-pass."
    elif gaps:
        verdict = "Passed: the paths agree."
    else:
        verdict = "Passed, with only one path, so nothing was compared."
    return "\n".join(
        [
            ", ".join(f"{name} {version}" for name, version in diagnostics.versions.items()),
            f"{diagnostics.model}, in {diagnostics.precision}",
            f"Scoring by {diagnostics.path}",
            *(f"Not using {name}: {why}" for name, why in diagnostics.rejected_kernels.items()),
            "",
            aligned(("request", "path", "tokens", "floor", "ms"), rows, right=(2, 3, 4)),
            "",
            *([f"Largest logprob gap between the paths: {max(gaps):.2g}"] if gaps else []),
            verdict,
        ]
    )
