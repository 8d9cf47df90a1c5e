"""The `hotfold` command."""

import sys


def main() -> None:
    match sys.argv[1:]:
        # Loading the parser takes longer than many of the commands that this runs.
        case ["app", "run", folder, "--", *command] if command and not folder.startswith("-"):
            from hotfold.cli.app_run import become

            become(folder, command)
        case _:
            from hotfold.cli.commands import app
            from hotfold.cli.output import entry_point

            with entry_point():
                app(prog_name="hotfold")
