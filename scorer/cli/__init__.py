"""The `scorer` command. Each subcommand is a module of `commands`, imported only when needed."""

import importlib
import pkgutil
from typing import Any

import click

from scorer.cli import commands
from scorer.errors import ScorerError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name.replace("_", "-") for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ScorerError as error:
            raise click.ClickException(error.message) from None


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="scorer", prog_name="scorer")
def main() -> None:
    """Exact probabilities for a prompt's candidate answers, from one forward pass."""
