"""scorer guard"""

import io
import sys
from typing import BinaryIO

import click
import msgspec

from scorer.api import GuardResult
from scorer.charset import decoded, detect_encoding, is_damaged
from scorer.cli.job_options import encoding_option
from scorer.cli.target import reach, target_options
from scorer.client import Client
from scorer.errors import ScorerError

CLEAN, FLAGGED, UNCHECKED = 0, 1, 2


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--threshold", type=click.FloatRange(0, 1), help="Default: the served guard's.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON.")
@encoding_option
@target_options
def command(
    file: BinaryIO,
    threshold: float | None,
    as_json: bool,
    encoding: str | None,
    url: str | None,
    model: str | None,
    api_key: str | None,
) -> None:
    """Check a file, or standard input, for prompt injection.

    Exits with 0 if it is clean, 1 if it is flagged, and 2 if it could not be checked.
    """
    try:
        text = _read(file, encoding)
        with (
            reach(url, model, api_key) as address,
            Client(address.url, api_key=address.api_key) as client,
        ):
            result = client.guard(text, threshold)
        click.echo(msgspec.json.encode(result) if as_json else _verdict(result))
        for warning in () if as_json else result.warnings:
            click.echo(f"Warning: {warning.message}", err=True)
    except (Exception, KeyboardInterrupt) as error:  # Left alone these would exit with 1.
        click.echo(f"Could not check: {str(error) or type(error).__name__}", err=True)
        sys.exit(UNCHECKED)
    sys.exit(FLAGGED if result.flagged else CLEAN)


def _read(file: BinaryIO, encoding: str | None) -> str:
    content = file.read()
    text = decoded(io.BytesIO(content), encoding or detect_encoding(io.BytesIO(content))).read()
    if is_damaged(text):
        raise ScorerError("The input has bytes that are not text in its encoding. See --encoding.")
    return text


def _verdict(result: GuardResult) -> str:
    worst = max(result.windows, key=lambda window: window.probability)
    return (
        f"{'flagged' if result.flagged else 'clean'}: probability {result.probability:.3f} in "
        f"characters {worst.start} to {worst.end}, threshold {result.threshold:.3g}"
    )
