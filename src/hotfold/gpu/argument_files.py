"""Kernel arguments as a command line gives them, and saving the buffers afterwards."""

import io
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hotfold.gpu.results import BufferKey, Simulation
from hotfold.gpu.simulator.arguments import Argument, LocalMemory
from hotfold.gpu.simulator.datatypes import Array
from hotfold.support.errors import HotfoldError
from hotfold.support.files import check_output, read_input, write_output

MAX_ARRAY_BYTES = 4 << 30


class ArgumentFiles:
    """Each text is a number, the path of a `.npy` file, several of those with commas between them, or `local:BYTES`."""

    def __init__(self, texts: Sequence[str], settings: Sequence[str] = ()) -> None:
        self.paths: dict[int, Path] = {}  # By the identity of the array.
        self._arrays: dict[str, Array] = {}  # By real path: a file that is named twice is one buffer.
        self.arguments = [self._parse(text, "--arg") for text in texts]
        self.variables: dict[str, Argument] = {}
        for setting in settings:
            name, _, text = (part.strip() for part in setting.partition("="))
            if not name or not text or name in self.variables:
                raise ArgumentSyntaxError(f"{setting!r} is not NAME=VALUE, with a name of its own.", "--set")
            self.variables[name] = self._parse(text, "--set")

    def _parse(self, text: str, option: str) -> Argument:
        if local := re.fullmatch(r"\s*local:\s*(\d{1,20})\s*", text, re.IGNORECASE):
            return LocalMemory(int(local[1]))
        parts = [text] if _is_file_name(text) and os.path.exists(text) else [part.strip() for part in text.split(",")]
        try:
            items = [self._array(Path(part)) if _is_file_name(part) else _number(part) for part in parts]
        except ValueError:
            problem = f"{text!r} is not a number, FILE.npy, a list of those with commas, or local:BYTES."
            raise ArgumentSyntaxError(problem, option) from None
        return items if len(items) > 1 else items[0]

    def _array(self, path: Path) -> Array:
        real = os.path.realpath(path)
        if real not in self._arrays:
            self._arrays[real] = _read_array(path)
            self.paths[id(self._arrays[real])] = path
        return self._arrays[real]

    def _path_of(self, key: BufferKey) -> Path:
        owner, place = key if isinstance(key, tuple) else (key, 0)
        given = self.variables[owner] if isinstance(owner, str) else self.arguments[owner]
        return self.paths[id(given[place] if isinstance(given, list) else given)]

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
        for key, buffer in simulation.buffers.items():
            stream = io.BytesIO()
            np.save(stream, buffer)
            write_output(folder / self._path_of(key).name, stream.getvalue())


def _read_array(path: Path) -> Array:
    data = read_input(path, MAX_ARRAY_BYTES)
    try:
        array: Array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # numpy's header parser raises many kinds.
        cause = str(error).partition("\n")[0][:200]
        raise HotfoldError(f"{path} is not a whole array of numbers ({cause}); write it with numpy.save.") from error
    return array


def _is_file_name(text: str) -> bool:
    return text.lower().endswith(".npy")


def _number(text: str) -> int | float:
    if text in ("true", "false"):
        return int(text == "true")
    if re.match(r"[-+]?0[xX]", text):
        return int(text, 16)
    return int(text) if re.fullmatch(r"[-+]?\d+", text) else float(re.sub(r"(?<=[\d.])[fF]$", "", text))


class ArgumentSyntaxError(HotfoldError):
    """Wrong usage, as opposed to a file that is refused."""

    def __init__(self, message: str, option: str) -> None:
        super().__init__(message)
        self.option = option
