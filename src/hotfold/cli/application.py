"""`hotfold app`: the commands on a whole application."""

import typer

from hotfold.cli import survey

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Speed up a whole application, and deploy it.")
app.command()(survey.survey)
