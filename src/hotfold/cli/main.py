"""The `hotfold` command."""

import sys


def _are_clangs(arguments: list[str]) -> bool:
    return {"--contexts", "--use", "--help"}.isdisjoint(word.partition("=")[0] for word in arguments)


def main() -> None:
    match sys.argv[1:]:
        # Loading the parser takes longer than many of the commands that this runs.
        case ["app", "run", folder, "--", *command] if command and not folder.startswith("-"):
            from hotfold.cli.app_run import become

            become(folder, command)
        case ["cc" | "c++" as name, "--contexts", *arguments] if _are_clangs(arguments):
            from hotfold.cli.cc import compile_and_exit

            compile_and_exit(None, arguments, cxx=name == "c++")
        case ["cc" | "c++" as name, "--use", profile, *arguments] if _are_clangs(arguments):
            from hotfold.cli.cc import compile_and_exit

            compile_and_exit(profile, arguments, cxx=name == "c++")
        case _:
            from hotfold.cli.commands import app
            from hotfold.cli.output import entry_point

            with entry_point():
                app(prog_name="hotfold")
