"""scorer serve"""

import dataclasses
from typing import Any

import click

from scorer.settings import Settings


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


@click.command(
    cls=_PassesFlagsOn,
    params=[_option(field) for field in dataclasses.fields(Settings) if field.metadata],
    context_settings={"ignore_unknown_options": True},
)
@click.argument("vllm_args", nargs=-1, type=click.UNPROCESSED, envvar="SCORER_VLLM_ARGS")
def command(**settings: Any) -> None:
    """Run the service.

    Every flag is also a variable: --max-model-len is SCORER_MAX_MODEL_LEN. Flags that are not
    listed here go to vLLM's engine, such as --tensor-parallel-size 2.
    """
    from scorer.server.process import serve

    serve(Settings(**settings))
