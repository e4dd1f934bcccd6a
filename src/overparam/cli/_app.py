"""The table of commands, and the one place where errors become messages."""

import sys
import warnings
from typing import Annotated

import typer

from overparam._options import command_line
from overparam.cli._audit import audit
from overparam.cli._console import note, say
from overparam.cli._demo import demo
from overparam.cli._gallery import gallery
from overparam.cli._groups import with_option_groups
from overparam.cli._narx import narx
from overparam.cli._simulate import simulate
from overparam.cli._sweep import sweep

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"overparam {version('overparam')}")
        raise typer.Exit


@app.callback()
def _overparam(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Measure, predict and repair the worst-case error of regression models."""


for _command in (demo, sweep, simulate, audit, narx, gallery):
    app.command()(with_option_groups(_command))


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. Bad input exits with status 2 and a message."""
    with warnings.catch_warnings(), command_line():
        warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
        try:
            app(arguments, prog_name="overparam")
        except (ValueError, OSError, MemoryError, ImportError) as error:
            note(f"Error: {error}")
            sys.exit(2)
