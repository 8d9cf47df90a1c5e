"""`bench`, which also takes two wheels."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Unpack

from hotfold.application.wheel import installed_name, is_wheel, open_wheel
from hotfold.measure import compare
from hotfold.measure.compare import BenchOptions, Comparison
from hotfold.measure.launch import Launch
from hotfold.measure.placeholder import WITH_A_FOLDER, with_folder
from hotfold.measure.sides import Sides, shuffled
from hotfold.measure.staging import staging_folder, watching_opens
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath


def bench(first: StrPath, second: StrPath, command: Sequence[StrPath], **options: Unpack[BenchOptions]) -> Comparison:
    """Time `command` with each program in the place of `{}`, or else bound over the path of `first`.

    For two wheels, `{}` is a folder that holds each unpacked.
    """
    if is_wheel(first) or is_wheel(second):
        return compare.compare(lambda words, stack: _Wheels(first, second, words, stack), command, options)
    return compare.bench(first, second, command, **options)


class _Wheels(Sides):
    def __init__(self, first: StrPath, second: StrPath, command: Sequence[StrPath], stack: ExitStack) -> None:
        scratch = stack.enter_context(staging_folder())
        self.names, self.paths = [first, second, first], [os.fspath(first), os.fspath(second)]
        self._folders = [scratch / side for side in "abc"]
        self.launches = [Launch(with_folder(command, folder), own_path=folder) for folder in self._folders]
        self._native: list[list[Path]] = []
        for path, folder in zip(self.names, self._folders, strict=True):
            with open_wheel(path) as wheel:
                self._native.append([folder / installed_name(name) for name in wheel.native_files()])
                wheel.unpack(folder)
        self._is_warm = False

    @contextmanager
    def fresh_copies(self) -> Iterator[None]:
        for path in shuffled(path for side in self._native for path in side):
            data, mode = path.read_bytes(), path.stat().st_mode
            path.unlink()
            path.write_bytes(data)
            path.chmod(mode)
        with ExitStack() as stack:
            opened = [stack.enter_context(watching_opens(side)) for side in self._native[:2]]
            yield
        if unused := [name for name, files in zip(self.names, opened, strict=False) if not files]:
            raise HotfoldError(
                f"The command loaded no native file of {unused[0]}; put {{}} first on its path, as in {WITH_A_FOLDER}."
            )
        if not self._is_warm:  # The last side gets no warm-up, so it takes the first one's `__pycache__`.
            shutil.rmtree(self._folders[-1])
            shutil.copytree(self._folders[0], self._folders[-1], symlinks=True)
            self._is_warm = True

    def settle(self) -> None:
        """What the command writes into a folder stays there."""
