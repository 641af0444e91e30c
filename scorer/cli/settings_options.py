"""Flags made from `Settings`, for the commands that load a model themselves."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import click

from scorer.settings import Settings


def settings_command(only: Collection[str] = ()) -> Callable[[Callable[..., None]], click.Command]:
    """Makes a command with a flag for each setting, or `only` some. Other flags go to vLLM."""
    fields = [
        f for f in dataclasses.fields(Settings) if f.metadata and (f.name in only or not only)
    ]
    rest = click.Argument(
        ["vllm_args"], nargs=-1, type=click.UNPROCESSED, envvar="SCORER_VLLM_ARGS"
    )
    return click.command(
        cls=_PassesFlagsOn,
        params=[*map(_option, fields), rest],
        context_settings={"ignore_unknown_options": True},
    )


def _option(field: dataclasses.Field[Any]) -> click.Option:
    kind: Any = str
    if field.type in (int, int | None):
        kind = click.IntRange(field.metadata.get("least", 1), field.metadata.get("most"))
    elif field.type is float:
        kind = click.FloatRange(0, min_open=True)
    return click.Option(
        [f"--{field.name.replace('_', '-')}"],
        type=bool if field.type is bool else kind,
        is_flag=field.type is bool or None,
        multiple=field.default == (),
        default=field.default,
        show_default=bool(field.default),
        envvar=f"SCORER_{field.name.upper()}",
        help=field.metadata["help"],
    )


class _PassesFlagsOn(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click would find a `-h` among the letters of vLLM's `-cc.cudagraph_mode`."""
        if set(ctx.help_option_names).intersection(args):
            return super().parse_args(ctx, args)
        return click.Command(self.name, params=self.params, add_help_option=False).parse_args(
            ctx, args
        )
