"""scorer guard"""

import io
import json
import sys
from collections.abc import Sequence
from typing import BinaryIO, get_args

import click
import msgspec

from scorer.api import FlaggedSpan, GuardResult, Source, WindowScore
from scorer.charset import decoded, detect_encoding, is_damaged
from scorer.cli.job_options import encoding_option
from scorer.cli.target import reach, target_options
from scorer.client import Client
from scorer.errors import ScorerError
from scorer.guard.hook import HookEvent

CLEAN, FLAGGED, UNCHECKED = 0, 1, 2
BLOCK = 2  # The only code that an agent acts on.


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--threshold", type=click.FloatRange(0, 1), help="Default: the served guard's.")
@click.option(
    "--source",
    type=click.Choice(get_args(Source)),
    help="Where the text is from. Default: tool_output, or what the hook's JSON holds.",
)
@click.option("--redact", is_flag=True, help="Print the text, with flagged passages replaced.")
@click.option("--hook", is_flag=True, help="Read an agent hook's JSON, and exit as hooks do.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON.")
@encoding_option
@target_options
def command(
    file: BinaryIO,
    threshold: float | None,
    source: Source | None,
    redact: bool,
    hook: bool,
    as_json: bool,
    encoding: str | None,
    url: str | None,
    model: str | None,
    api_key: str | None,
) -> None:
    """Check a file, or standard input, for prompt injection.

    Exits with 0 if it is clean, 1 if it is flagged, and 2 if it could not be checked. With
    --hook, flagged is 2 as well.
    """
    if hook and as_json:
        raise click.UsageError("An agent reads a hook's output, so --hook cannot have --json.")
    try:
        text = _read(file, encoding)
        if event := HookEvent(text) if hook else None:
            text, source = event.text, source or event.source
        with (
            reach(url, model, api_key) as address,
            Client(address.url, api_key=address.api_key) as client,
        ):
            result = client.guard(text, threshold, source=source, redact=redact)
        code = _answer_hook(event, result, redact) if event else _print(result, as_json)
        for warning in () if as_json else result.warnings:
            click.echo(f"Warning: {warning.message}", err=True)
    except (Exception, KeyboardInterrupt) as error:  # Left alone these would exit with 1.
        click.echo(f"Could not check: {str(error) or type(error).__name__}", err=True)
        sys.exit(UNCHECKED)
    sys.exit(code)


def _read(file: BinaryIO, encoding: str | None) -> str:
    content = file.read()
    text = decoded(io.BytesIO(content), encoding or detect_encoding(io.BytesIO(content))).read()
    if is_damaged(text):
        raise ScorerError("The input has bytes that are not text in its encoding. See --encoding.")
    return text


def _answer_hook(event: HookEvent, result: GuardResult, redact: bool) -> int:
    """A clean text prints nothing, since an agent may add a hook's output to its context."""
    if not result.flagged:
        return CLEAN
    if redact and event.replaceable:
        click.echo(json.dumps(event.replacement(result)))
        return CLEAN  # The agent reads the JSON only then.
    click.echo(event.reason(result), err=True)
    return BLOCK


def _print(result: GuardResult, as_json: bool) -> int:
    if as_json:
        click.echo(msgspec.json.encode(result))
    elif result.text is None:
        click.echo(_verdict(result))
    else:
        click.echo(result.text.encode(), nl=False)
        if result.flagged:
            click.echo(_verdict(result), err=True)
    return FLAGGED if result.flagged else CLEAN


def _verdict(result: GuardResult) -> str:
    parts: Sequence[FlaggedSpan | WindowScore] = result.spans or result.windows
    worst = max(parts, key=lambda part: part.probability)
    return (
        f"{'flagged' if result.flagged else 'clean'}: probability {result.probability:.3f} in "
        f"characters {worst.start} to {worst.end}, threshold {result.threshold:.3g}"
    )
