"""Gathers the subcommands."""

from typing import Annotated

import typer

from hotfold.cli import application, bench, binary, context, gpu, ir, profile
from hotfold.cli.dashes import DashedCommand

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (*binary.COMMANDS, bench.bench):
    app.command(cls=DashedCommand)(command)
app.add_typer(application.app, name="app")
app.add_typer(profile.app, name="profile")
app.command()(ir.ir)
app.command("cc", context_settings=context.COMPILER_SETTINGS)(context.compiler)
app.command("c++", context_settings=context.COMPILER_SETTINGS)(context.compiler)
app.add_typer(context.app, name="context")
app.add_typer(gpu.app, name="gpu")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"hotfold {version('hotfold')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Make programs faster by reshaping their control flow around what really ran."""
