"""The programs that clang's driver would run for a command line.

Asking the driver, rather than reading its options, is what makes every way of calling a compiler work.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hotfold.support.errors import HotfoldError

_WORD = r' "((?:[^"\\]|\\.)*)"'
_JOB = re.compile(rf"^(?:{_WORD})+\n", re.MULTILINE | re.DOTALL)
_CODE_ACTIONS = ("-emit-obj", "-S", "-emit-llvm", "-emit-llvm-bc")
_LONGEST_COMMAND_BYTES = 100_000
_DIAGNOSTICS_FILE = "-serialize-diagnostic-file"
_DATABASE = re.compile(r"(?:^|\s)[\"']?(?:-MJ|-gen-cdb-fragment-path)")
_DRIVER_ONLY = "-fdriver-only"


class Job(NamedTuple):
    words: list[str]

    @property
    def compiles(self) -> bool:
        return self.words[1:2] == ["-cc1"] and any(action in self.words for action in _CODE_ACTIONS)

    @property
    def links_image(self) -> bool:
        """A partial link does not count: the link that takes its output will."""
        emulation = self.value_of("-m")
        return emulation.startswith("elf") and not {"-r", "--relocatable"}.intersection(self.words)

    @property
    def language(self) -> str:
        return self.words[-2]  # The driver ends a compile job with "-x LANGUAGE INPUT".

    @property
    def source(self) -> str:
        return self.words[-1]

    def value_of(self, option: str) -> str:
        return self.words[self.words.index(option) + 1] if option in self.words[:-1] else ""

    def last_value(self, prefix: str) -> str | None:
        """What follows `prefix` in the last word that starts with it."""
        return next((word.removeprefix(prefix) for word in reversed(self.words) if word.startswith(prefix)), None)

    def with_options(self, *options: str) -> "Job":
        """For a compile job. Later options override earlier ones."""
        return Job([*self.words[:-3], *options, *self.words[-3:]])

    def front_half(self, bitcode: Path, extra: Sequence[str]) -> "Job":
        """The same compilation, stopped before any pass."""
        without_action = Job([word for word in self.words if word not in _CODE_ACTIONS])
        return without_action.with_options(*extra, "-emit-llvm-bc", "-disable-llvm-passes", "-o", str(bitcode))

    def back_half(self, bitcode: Path, extra: Sequence[str]) -> "Job":
        """The rest of the compilation. `extra` comes first, so that the user's options override it."""
        pairs = zip(self.words[1:], self.words[2:-3], strict=False)
        words = [word for before, word in pairs if word != "-v" and _DIAGNOSTICS_FILE not in (before, word)]
        return Job([*self.words[:2], *extra, *words, "-x", "ir", str(bitcode)])

    def run(self, folder: Path) -> int:
        return run_program(self._fitted(folder))

    def run_quietly(self, folder: Path) -> tuple[int, bytes]:
        """Its status, and what it wrote to standard error."""
        result = _run(self._fitted(folder), subprocess.PIPE)
        return result.returncode, result.stderr

    def _fitted(self, folder: Path) -> list[str]:
        words = self.words
        if sum(map(len, words)) <= _LONGEST_COMMAND_BYTES:
            return words
        kept = 2 if words[1].startswith("-cc1") else 1
        quoted = (re.sub(r'["\\]', r"\\\g<0>", word) for word in words[kept:])
        (folder / "arguments").write_bytes(os.fsencode("".join(f'"{word}"\n' for word in quoted)))
        return [*words[:kept], f"@{folder / 'arguments'}"]


class DriverPlan(NamedTuple):
    jobs: list[Job]  # Empty if the driver refuses the command line, or answers it by itself.
    messages: str  # Its banner and its warnings.


def ask_driver(driver: Sequence[str], arguments: Sequence[str], folder: Path) -> DriverPlan:
    """The jobs keep their intermediate files in `folder`."""
    environment = {**os.environ, "TMPDIR": str(folder)}
    colors = ["-fcolor-diagnostics"] if os.isatty(2) and not os.environ.get("NO_COLOR") else []
    colors = colors if os.environ.get("TERM", "dumb") != "dumb" else []
    answer = subprocess.run([*driver, "-###", *colors, *arguments], capture_output=True, env=environment, check=False)
    text = os.fsdecode(answer.stderr)
    lines = [] if answer.returncode or "-###" in arguments else [line[0] for line in _JOB.finditer(text)]
    jobs = [Job([_unescape(word) for word in re.findall(_WORD, line, re.DOTALL)]) for line in lines]
    return DriverPlan(jobs, _JOB.sub("", text))


def _unescape(word: str) -> str:
    return re.sub(r"\\(.)", r"\1", word, flags=re.DOTALL)


def write_compilation_database(driver: Sequence[str], arguments: Sequence[str]) -> None:
    """The driver writes the entries of `-MJ` itself, but not when it is only asked for its jobs."""
    words = _expanded(arguments)
    if not any(map(_DATABASE.match, words)):
        return
    subprocess.run([*driver, _DRIVER_ONLY, *arguments], capture_output=True, check=False)
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if _DATABASE.match(word):
            place = Path(_DATABASE.sub("", word) or following)
            for file in place.glob("*.json") if place.is_dir() else [place]:
                with suppress(OSError):
                    if file.is_file() and (option := f', "{_DRIVER_ONLY}"'.encode()) in (data := file.read_bytes()):
                        file.write_bytes(data.replace(option, b""))


def _expanded(arguments: Sequence[str]) -> list[str]:
    """With the words of those response files that ask for a database."""
    words = []
    for word in arguments:
        words.append(word)
        with suppress(OSError, ValueError):
            is_file = word.startswith("@") and os.path.isfile(word[1:])
            if is_file and _DATABASE.search(text := os.fsdecode(Path(word[1:]).read_bytes())):
                words += shlex.split(text)
    return words


def run_program(words: Sequence[str]) -> int:
    return _run(words, None).returncode


def _run(words: Sequence[str], stderr: int | None) -> "subprocess.CompletedProcess[bytes]":
    """With our descriptors, which may include make's job server."""
    try:
        result = subprocess.run(words, close_fds=False, stderr=stderr, check=False)
    except OSError as error:
        raise HotfoldError(f"Cannot run {words[0]}: {error.strerror}; install it or correct the command.") from error
    if result.returncode < 0:
        raise HotfoldError(
            f"{words[0]} was ended by signal {-result.returncode}; run the command again, or with plain clang."
        )
    return result
