"""`app run`, `status`, `install`, `uninstall` and `export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import hotfold
from hotfold.cli.binary import Output, show
from hotfold.cli.output import JsonFlag, warn
from hotfold.report.text import printable

if TYPE_CHECKING:
    from hotfold.application.status import AppStatus

_FOLDER_HELP = "What `app optimize` wrote."

Folder = Annotated[Path, Argument(metavar="DIR", help=_FOLDER_HELP, readable=False)]
# Not a Path, which would read an empty string as the current folder.
Root = Annotated[str, Option("--root", metavar="ROOT", help="The folder that stands for /, such as a mounted image.")]


def run(folder: Folder, command: Annotated[list[str], Argument(help="After --. Any command.")]) -> None:
    """Run a command with the optimized files in place, for it alone."""
    from hotfold.cli.app_run import become

    become(folder, command)


def status(folder: Folder, root: Root = "/", json: JsonFlag = False) -> None:
    """Show each file's state. The status is 1 if one is stale."""
    result = hotfold.app_status(folder, root)
    lines = [f"{file.state:<10} {file.path}{f': {file.reason}' if file.reason else ''}" for file in result.files]
    show(result, json, lines or ["The application has no files."])
    if result.stale:
        warn(printable(f"Stale files are left out; run `hotfold app optimize` again to refresh {folder}."))
        raise typer.Exit(1)


def install(folder: Folder, root: Root = "/", json: JsonFlag = False) -> None:
    """Replace the originals by the optimized files, and save them for `uninstall`."""
    result = hotfold.install_app(folder, root)
    _warn_of_stale_files(result)
    lines = [f"Installed {path}" for path in result.replaced]
    lines += [f"Restored {path}, which is no longer optimized" for path in result.restored]
    already = any(file.state == "installed" for file in result.files)
    show(result, json, lines or ["Already installed." if already else "There is nothing to install."])


def uninstall(
    folder: Annotated[Path | None, Argument(metavar="[DIR]", help=_FOLDER_HELP, readable=False)] = None,
    root: Root = "/",
    everything: Annotated[bool, Option("--all", help="Without DIR: undo every install under ROOT.")] = False,
    json: JsonFlag = False,
) -> None:
    """Put the originals back, except where a newer file has taken their place."""
    if everything == (folder is not None):
        raise typer.BadParameter("Give either DIR or --all.")
    result = hotfold.uninstall_app(folder, root)
    for path in result.changed:
        warn(printable(f"{path} was replaced or removed since it was installed, and is left as it is."))
    show(result, json, [f"Restored {path}" for path in result.restored] or ["There is nothing to restore."])


def export(folder: Folder, output: Output, root: Root = "/", json: JsonFlag = False) -> None:
    """Write the optimized files as a reproducible container layer."""
    result = hotfold.export_app(folder, output, root)
    _warn_of_stale_files(result)
    show(result, json, [f"Wrote {output} (sha256:{result.sha256}) with", *(f"  {path}" for path in result.exported)])


def _warn_of_stale_files(result: "AppStatus") -> None:
    from hotfold.application.status import left_out

    for file in result.stale:
        warn(printable(left_out(file)))


COMMANDS = (run, status, install, uninstall, export)
