"""The programs that clang's driver would run for a command line.

Asking the driver, rather than reading its options, is what makes every way of calling a compiler work.
"""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hotfold.support.errors import HotfoldError

_WORD = r' "((?:[^"\\]|\\.)*)"'
_JOB = re.compile(rf"^(?:{_WORD})+\n", re.MULTILINE | re.DOTALL)
_CODE_ACTIONS = ("-emit-obj", "-S", "-emit-llvm", "-emit-llvm-bc")
_LONGEST_COMMAND_BYTES = 100_000


@dataclass(frozen=True)
class Job:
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

    def front_half(self, bitcode: Path, extra: Sequence[str]) -> "Job":
        """The same compilation, stopped before any pass. Later options override earlier ones."""
        words = [word for word in self.words[:-3] if word not in _CODE_ACTIONS]
        return Job([*words, *extra, "-emit-llvm-bc", "-disable-llvm-passes", "-o", str(bitcode), *self.words[-3:]])

    def back_half(self, bitcode: Path, extra: Sequence[str]) -> "Job":
        """The rest of the compilation. `extra` comes first, so that the user's options override it."""
        words = [word for word in self.words[2:-3] if word != "-v"]
        return Job([*self.words[:2], *extra, *words, "-x", "ir", str(bitcode)])

    def run(self, folder: Path) -> int:
        words = self.words
        if sum(map(len, words)) > _LONGEST_COMMAND_BYTES:
            kept = 2 if words[1].startswith("-cc1") else 1
            quoted = (re.sub(r'["\\]', r"\\\g<0>", word) for word in words[kept:])
            (folder / "arguments").write_bytes(os.fsencode("".join(f'"{word}"\n' for word in quoted)))
            words = [*words[:kept], f"@{folder / 'arguments'}"]
        return run_program(words)


@dataclass(frozen=True)
class DriverPlan:
    jobs: list[Job]  # Empty if the driver refuses the command line, or answers it by itself.
    messages: str  # Its banner and its warnings.


def ask_driver(driver: Sequence[str], arguments: Sequence[str], folder: Path) -> DriverPlan:
    """The jobs keep their intermediate files in `folder`."""
    environment = {**os.environ, "TMPDIR": str(folder)}
    answer = subprocess.run([*driver, "-###", *arguments], capture_output=True, env=environment, check=False)
    text = os.fsdecode(answer.stderr)
    lines = [] if answer.returncode or "-###" in arguments else [line[0] for line in _JOB.finditer(text)]
    jobs = [Job([_unescape(word) for word in re.findall(_WORD, line, re.DOTALL)]) for line in lines]
    return DriverPlan(jobs, _JOB.sub("", text))


def _unescape(word: str) -> str:
    return re.sub(r"\\(.)", r"\1", word, flags=re.DOTALL)


def run_program(words: Sequence[str]) -> int:
    """Run it with our descriptors, which may include make's job server."""
    try:
        status = subprocess.run(words, close_fds=False, check=False).returncode
    except OSError as error:
        raise HotfoldError(f"Cannot run {words[0]}: {error.strerror}; install it or correct the command.") from error
    if status < 0:
        raise HotfoldError(f"{words[0]} was ended by signal {-status}; run the command again, or with plain clang.")
    return status
