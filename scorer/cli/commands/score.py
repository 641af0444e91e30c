"""scorer score"""

import click
import msgspec

from scorer.cli.target import Target, target_options
from scorer.cli.terminal import aligned
from scorer.errors import quoted
from scorer.protocol.api import Score

_BAR = 30


@click.command()
@click.argument("prompt")
@click.argument("candidates", nargs=-1, required=True)
@click.option("--chat", is_flag=True, help="Send PROMPT as a user's message, not as raw text.")
@click.option("--separator", help="Text between the prompt and each candidate. Default: automatic.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole reply as JSON.")
@target_options
def command(
    prompt: str,
    candidates: tuple[str, ...],
    chat: bool,
    separator: str | None,
    as_json: bool,
    target: Target,
) -> None:
    """Score candidates after one prompt.

    Example: scorer score "The capital of France is" Paris London "New York"
    """
    with target.client() as client:
        score = client.score(
            prompt=None if chat else prompt,
            messages=[{"role": "user", "content": prompt}] if chat else None,
            candidates=list(candidates),
            separator=separator,
        )
    if as_json:
        click.echo(msgspec.json.encode(score))
        return
    click.echo(_table(score))
    for warning in score.warnings:
        click.echo(f"Warning: {warning.message}", err=True)


def _table(score: Score) -> str:
    rows = []
    for entry in score.candidates:
        name = entry.candidate
        if not name.isprintable() or name != name.strip():
            name = quoted(name)
        bar = "█" * round(entry.probability * _BAR)
        rows.append(
            (f"{entry.probability:.2%}", f"{entry.logprob:.3f}", bar.ljust(_BAR, "·"), name)
        )
    table = aligned(["probability", "logprob", "", "candidate"], rows, right=(0, 1))
    if score.expected_value is not None:
        table += f"\nThe expected value is {score.expected_value:.4g}."
    return f"{table}\nThe candidates hold {score.candidate_mass:.1%} of the model's probability."
