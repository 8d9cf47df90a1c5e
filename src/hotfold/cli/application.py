"""`hotfold app`: the commands for a whole application."""

import typer

from hotfold.cli import app_optimize, bench, deploy, survey
from hotfold.cli.dashes import DashedCommand

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Speed up a whole application, and deploy it.")
for command in (survey.survey, app_optimize.optimize, *deploy.COMMANDS):
    app.command(cls=DashedCommand)(command)
app.command("bench", cls=DashedCommand)(bench.bench_app)
