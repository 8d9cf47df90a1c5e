"""`hotfold app`: the commands on a whole application."""

import typer

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Speed up a whole application, and deploy it.")
