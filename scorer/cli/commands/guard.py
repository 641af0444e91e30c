"""scorer guard"""

import json
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import BinaryIO, get_args

import click
import msgspec

from scorer.cli import options
from scorer.cli.target import Target, target_options
from scorer.client.endpoint import Endpoint
from scorer.client.transport import TIMEOUT
from scorer.errors import ScorerError
from scorer.guard.hooks.events import Agent, answer_event
from scorer.guard.hooks.finding import Checker, Reply
from scorer.guard.hooks.settings import INSTRUCTIONS, hook_settings
from scorer.protocol.api import FlaggedSpan, Source, WindowScore
from scorer.protocol.guard import GuardResult
from scorer.text.charset import decode, is_damaged

CLEAN, FLAGGED, UNCHECKED = 0, 1, 2
BLOCK = 2  # The only code that an agent acts on.
HOOK_SECONDS = 50.0  # Gemini CLI ends a hook after 60 s by default, and then shows the output.
_AGENTS = click.Choice(get_args(Agent))


@click.command()
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--threshold", type=click.FloatRange(0, 1), help="Default: the served guard's.")
@click.option(
    "--source",
    type=click.Choice(get_args(Source)),
    help="Where the text is from. Default: tool_output, or what the hook's JSON holds.",
)
@click.option("--redact", is_flag=True, help="Give the text, with flagged passages replaced.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole result as JSON.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86400, min_open=True),
    help=f"Seconds after which the text counts as unchecked. Default for a hook: {HOOK_SECONDS:g}.",
)
@click.option(
    "--hook-settings",
    "settings_for",
    type=_AGENTS,
    help="Print the settings that make this agent check every tool's output.",
)
@click.option("--hook", is_flag=True, help="Answer the agent hook's JSON on standard input.")
@click.option("--agent", type=_AGENTS, help="Whose hook it is. Default: told from the JSON.")
@click.option("--allow-media", is_flag=True, help="In a hook, pass images and PDFs unchecked.")
@options.encoding
@target_options
def command(
    file: BinaryIO,
    threshold: float | None,
    source: Source | None,
    redact: bool,
    as_json: bool,
    timeout: float | None,
    settings_for: Agent | None,
    hook: bool,
    agent: Agent | None,
    allow_media: bool,
    encoding: str | None,
    target: Target,
) -> None:
    """Check a file, or standard input, for prompt injection.

    Exits with 0 if it is clean, 1 if it is flagged, and 2 if it could not be checked. With
    --hook, it gives the agent the answer that withholds flagged and unchecked output.
    """
    if settings_for:
        if target.model or target.api_key:
            raise click.UsageError(
                "The settings hold no model and no key. Keep `scorer serve` running, and set "
                "SCORER_API_KEY where the agent runs."
            )
        flags = ["--redact"] * redact + ["--allow-media"] * allow_media
        flags += [f"--threshold={threshold}"] if threshold is not None else []
        flags += [f"--source={source}"] if source else []
        _print_settings(settings_for, target, flags, timeout or HOOK_SECONDS)
        return
    if hook and as_json:
        raise click.UsageError("An agent reads a hook's output, so --hook cannot have --json.")

    def guard(text: str, usual_source: Source | None = None) -> GuardResult:
        seconds = timeout or (HOOK_SECONDS if hook else None)

        def ask() -> GuardResult:
            with target.client(seconds or TIMEOUT) as client:
                return client.guard(text, threshold, source=source or usual_source, redact=redact)

        return _within(seconds, ask) if seconds else ask()

    try:
        if hook:
            code = _print_reply(answer_event(file.read(), agent, Checker(guard, allow_media)))
        else:
            code = _print(guard(_read(file, encoding)), as_json)
    except (Exception, KeyboardInterrupt) as error:  # Left alone these would exit with 1.
        click.echo(f"Could not check: {str(error) or type(error).__name__}", err=True)
        code = UNCHECKED
    sys.exit(code)


def _print_settings(agent: Agent, target: Target, flags: list[str], timeout: float) -> None:
    if sys.platform == "win32":
        raise ScorerError("The hook's command needs a POSIX shell. Run the agent and this in WSL.")
    with target.reach() as address:  # The agent may not have this shell's variables.
        Endpoint(address.url, None)  # Refuses what is not a URL.
    settings = hook_settings(agent, [f"--url={address.url}", *flags], timeout)
    click.echo(json.dumps(settings, indent=2))
    click.echo(INSTRUCTIONS[agent], err=True)


def _within(seconds: float, ask: Callable[[], GuardResult]) -> GuardResult:
    """One deadline for all of it: connecting, retries, and a reply that trickles in."""
    outcome: Future[GuardResult] = Future()

    def run() -> None:
        try:
            outcome.set_result(ask())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        return outcome.result(seconds)
    except TimeoutError:
        raise ScorerError(
            f"The service gave no verdict in {seconds:g} s. Check less at once, or raise --timeout."
        ) from None


def _print_reply(reply: Reply) -> int:
    """A clean text prints nothing, since an agent may add a hook's output to its context."""
    if reply.answer:
        click.echo(json.dumps(reply.answer))
    if reply.error:
        click.echo(reply.error, err=True)
    return BLOCK if reply.error else CLEAN


def _read(file: BinaryIO, encoding: str | None) -> str:
    if is_damaged(text := decode(file.read(), encoding)):
        raise ScorerError("The input has bytes that are not text in its encoding. See --encoding.")
    return text


def _print(result: GuardResult, as_json: bool) -> int:
    if as_json:
        click.echo(msgspec.json.encode(result))
    elif result.text is None:
        click.echo(_verdict(result))
    else:
        click.echo(result.text.encode(), nl=False)
        if result.flagged:
            click.echo(_verdict(result), err=True)
    for warning in () if as_json else result.warnings:
        click.echo(f"Warning: {warning.message}", err=True)
    return FLAGGED if result.flagged else CLEAN


def _verdict(result: GuardResult) -> str:
    parts: Sequence[FlaggedSpan | WindowScore] = result.spans or result.windows
    worst = max(parts, key=lambda part: part.probability)
    return (
        f"{'flagged' if result.flagged else 'clean'}: probability {result.probability:.3f} in "
        f"characters {worst.start} to {worst.end}, threshold {result.threshold:.3g}"
    )
