"""Kernel arguments as a command line gives them, and saving the buffers afterwards."""

import io
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hotfold.gpu.results import Simulation
from hotfold.gpu.simulator.arguments import Argument, LocalMemory
from hotfold.gpu.simulator.datatypes import Array
from hotfold.support.errors import HotfoldError
from hotfold.support.files import check_output, read_input, write_output

MAX_ARRAY_BYTES = 4 << 30


class ArgumentFiles:
    """Each text is a number, numbers with commas between them, `local:BYTES`, or the path of a `.npy` file."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.paths = {number: Path(text) for number, text in enumerate(texts) if text.lower().endswith(".npy")}
        # A file that is named twice is one buffer.
        distinct = {os.path.realpath(path): path for path in self.paths.values()}
        arrays = {real: _read_array(path) for real, path in distinct.items()}
        self.arguments = [
            arrays[os.path.realpath(text)] if number in self.paths else _parse(text)
            for number, text in enumerate(texts)
        ]

    def check_folder(self, folder: Path) -> None:
        """Refuse, before the launch, a folder that the buffers could not be saved in."""
        owners: dict[str, Path] = {}
        for path in self.paths.values():
            other = owners.setdefault(path.name, path)
            if not other.samefile(path):
                raise HotfoldError(f"{other} and {path} would both be saved as {folder / path.name}; rename one.")
            if folder.is_dir():
                check_output(folder / path.name, self.paths.values())
        nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise HotfoldError(f"Cannot save in {folder}: {nearest} is not a folder that can be written to.")

    def save(self, simulation: Simulation, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise HotfoldError(f"Cannot create the folder {folder}: {error.strerror}.") from error
        for number, buffer in simulation.buffers.items():
            stream = io.BytesIO()
            np.save(stream, buffer)
            write_output(folder / self.paths[number].name, stream.getvalue())


def _read_array(path: Path) -> Array:
    data = read_input(path, MAX_ARRAY_BYTES)
    try:
        array: Array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # numpy's header parser raises many kinds.
        cause = str(error).partition("\n")[0][:200]
        raise HotfoldError(f"{path} is not a whole array of numbers ({cause}); write it with numpy.save.") from error
    return array


def _parse(text: str) -> Argument:
    if local := re.fullmatch(r"\s*local:\s*(\d{1,20})\s*", text, re.IGNORECASE):
        return LocalMemory(int(local[1]))
    try:
        numbers = [_number(part.strip()) for part in text.split(",")]
    except ValueError:
        raise ArgumentSyntaxError(f"{text!r} is not a number, numbers with commas, FILE.npy or local:BYTES.") from None
    return numbers if len(numbers) > 1 else numbers[0]


def _number(text: str) -> int | float:
    if re.match(r"[-+]?0[xX]", text):
        return int(text, 16)
    return int(text) if re.fullmatch(r"[-+]?\d+", text) else float(re.sub(r"(?<=[\d.])[fF]$", "", text))


class ArgumentSyntaxError(HotfoldError):
    """Wrong usage, as opposed to a file that is refused."""
