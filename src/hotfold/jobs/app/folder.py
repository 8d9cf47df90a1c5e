"""Create or refresh an application's folder. Whatever else the user keeps in it stays."""

import fcntl
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from hotfold.application import manifest as layout
from hotfold.application.contents import Digests
from hotfold.application.manifest import (
    Manifest,
    contents_of,
    debug_path,
    output_path,
    profile_path,
    read_manifest,
    write_manifest,
)
from hotfold.application.status import write_stamps
from hotfold.jobs.app.subjects import Subject
from hotfold.jobs.outputs import write_debug_file, write_program
from hotfold.measure.staging import uninterrupted
from hotfold.report.application_page import render
from hotfold.support.errors import HotfoldError
from hotfold.support.files import write_output

_PARTIAL = ".hotfold-partial"


def earlier_manifest(folder: Path) -> Manifest | None:
    """Refuses, before any long work, a folder that cannot be written or that is not ours."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise HotfoldError(f"Cannot write {folder}: it is not a folder; name a folder to create.")
    if not os.access(folder if folder.exists() else folder.absolute().parent, os.R_OK | os.W_OK | os.X_OK):
        raise HotfoldError(f"Cannot write {folder}: it is not writable, or the folder that holds it is missing.")
    names = os.listdir(folder) if folder.exists() else []
    if layout.MANIFEST in names:
        return read_manifest(folder)
    if names and _PARTIAL not in names:
        raise HotfoldError(
            f"{folder} holds files that `hotfold app optimize` did not write; name a new or empty folder."
        )
    return None


def write_folder(folder: Path, manifest: Manifest, subjects: Mapping[str, Subject]) -> list[str]:
    """All is written aside first, and the manifest takes its place last. Returns notes."""
    notes = []
    with _locked(folder) as partial:
        earlier = read_manifest(folder) if (folder / layout.MANIFEST).exists() else None
        for path, subject in subjects.items():
            output, profile = output_path(partial, path), profile_path(partial, path)
            for each in (output, profile):
                each.parent.mkdir(parents=True, exist_ok=True)
            write_output(profile, subject.profile.read_bytes())
            # A running `app run` may have the present output mounted.
            present = output_path(folder, path)
            if not present.is_file() or contents_of(present) != contents_of(subject.output):
                notes += write_program(output, subject.output.read_bytes(), subject.original)
            if subject.debug_file.exists() and (data := subject.debug_file.read_bytes()):
                debug_path(partial, path).parent.mkdir(parents=True, exist_ok=True)
                write_debug_file(debug_path(partial, path), data, subject.debug_file)
        for path in _lost_but_installed(folder, manifest):
            (output := output_path(partial, path)).parent.mkdir(parents=True, exist_ok=True)
            notes += write_program(output, Path(path).read_bytes(), Path(path))
        write_output(partial / layout.REPORT, render(manifest, os.fspath(folder)).encode(errors="backslashreplace"))
        write_manifest(partial, manifest)
        with uninterrupted():
            # First, since an upgrade may have put a folder where a file was, or the reverse.
            listed = {entry.path for entry in manifest.files if entry.rewrite}
            for entry in earlier.files if earlier else ():
                if entry.rewrite and entry.path not in listed:
                    for place in (output_path, profile_path, debug_path):
                        _remove(place(folder, entry.path), folder)
            _move_into_place(partial, folder)
            write_stamps(folder)
    return notes


def _lost_but_installed(folder: Path, manifest: Manifest) -> list[str]:
    """An installed file is not rewritten, so only it can mend a damaged output."""
    digests = Digests()
    return [
        entry.path
        for entry in manifest.files
        if entry.rewrite
        and digests.of(entry.path) == entry.rewrite.output != digests.of(output_path(folder, entry.path))
    ]


@contextmanager
def _locked(folder: Path) -> Iterator[Path]:
    """Yields an empty folder inside it. On failure, a folder that was made here is removed."""
    is_new, partial = not folder.exists(), folder / _PARTIAL
    try:
        folder.mkdir(exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            yield partial
        finally:
            shutil.rmtree(partial, ignore_errors=True)
            os.close(descriptor)
            if is_new and not os.listdir(folder):
                folder.rmdir()
    except OSError as error:
        raise HotfoldError(f"Cannot write {folder}: {error.strerror}.") from error


def _move_into_place(partial: Path, folder: Path) -> None:
    (folder / layout.OUTPUTS).mkdir(exist_ok=True)
    files = [path.relative_to(partial) for path in partial.rglob("*") if path.is_file()]
    for file in sorted(files, key=lambda file: file == Path(layout.MANIFEST)):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (partial / file).replace(folder / file)


def _remove(path: Path, folder: Path) -> None:
    """With the folders that it leaves empty, below the top ones."""
    path.unlink(missing_ok=True)
    with suppress(OSError):
        for parent in path.relative_to(folder).parents[:-2]:
            (folder / parent).rmdir()
