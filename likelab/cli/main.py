"""The entry point: the commands, put together, and their exit code."""

import contextlib
from collections.abc import Sequence
from typing import Annotated

import typer

import likelab as lk
from likelab.cli import commands
from likelab.cli.process import own_process
from likelab.cli.wiring import StrictCommand, wired

# With no markup mode, users' text is printed as typed, and --help does not wait for Rich.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (commands.fit, commands.compare, commands.select, commands.study, commands.reproduce):
    app.command(cls=StrictCommand, no_args_is_help=True)(wired(command))


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"likelab {lk.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Tell whether a maximum-likelihood fit and its error bars can be trusted.

    \b
    likelab compare times.csv --x year --y seconds --degree 1 --out report.html

    The exit code is 0, or 1 for a fit that is not ok or a failed check, or 2 for bad input.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code. Given `arguments`, it leaves the process's settings alone."""
    with own_process() if arguments is None else contextlib.nullcontext():
        try:
            app(arguments, prog_name="likelab")
        except SystemExit as ending:
            return int(ending.code or 0)
    return 0
