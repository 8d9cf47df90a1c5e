"""Build small programs, rewrite them, and compare how they behave."""

import re
import subprocess
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from elftools.elf.elffile import ELFFile

import hotfold

PROGRAMS = Path(__file__).parent / "binary" / "programs"
_MOVED_CODE = (".hotfold.hot", ".hotfold.warm", ".hotfold.cold")
_numbers = count()


def tool(*words, **options):
    """Standard output of a command that must succeed."""
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, f"{words}: {result.stdout}{result.stderr}"
    return result.stdout


def behaviour(*words, **options):
    result = subprocess.run(list(map(str, words)), capture_output=True, timeout=120, **options)
    return result.returncode, result.stdout, result.stderr


def build(output, sources, command="gcc -O2"):
    """Sources are named by their path, or by their name in `binary/programs`. Libraries in `command` come last."""
    compiler, *flags = command.split()
    sources = [sources] if isinstance(sources, str | Path) else sources
    tool(compiler, *(PROGRAMS / source for source in sources), *flags, "-o", output)
    return output


def build_text(output, text, command="gcc -O2", suffix=".c"):
    source = output.with_suffix(suffix)
    source.write_text(text)
    return build(output, source, command)


def stripped(program):
    copy = program.with_name(program.name + "-stripped")
    tool("strip", program, "-o", copy)
    return copy


def symbols(path):
    """Each name's address and size. Of a moved function, those of its copy, without the jump that fences it."""
    with open(path, "rb") as stream:
        file = ELFFile(stream)
        fences = {index: 2 for index, each in enumerate(file.iter_sections()) if each.name in _MOVED_CODE}
        found = sorted(
            (each["st_value"], each["st_size"] - fences.get(each["st_shndx"], 0), each.name)
            for each in file.get_section_by_name(".symtab").iter_symbols()
        )
    return {name: (address, size) for address, size, name in found}


def sections(path):
    with open(path, "rb") as stream:
        return {section.name: section.header for section in ELFFile(stream).iter_sections()}


def moved_code(path, name):
    """The instructions of a function's hot part, as objdump writes them."""
    start, size = symbols(path)[name]
    assert start >= sections(path)[".hotfold.hot"].sh_addr, f"{name} did not move"
    text = tool("objdump", "-d", "-Mintel", f"--start-address={start}", f"--stop-address={start + size}", path)
    return [" ".join(line.split()) for line in re.findall(r"^ +\w+:\t[^\t]+\t(.*)", text, re.MULTILINE)]


def reasons(result):
    return {function.name: function.reason for function in result.declined}


@dataclass
class Trained:
    """A program with its profile. The counting copy, and each output, must behave as the program does."""

    program: Path
    training: tuple = ()
    others: tuple = ()
    """Arguments that it was not trained on, which reach cold code."""
    exact: bool = False

    def __post_init__(self):
        self.expected = {words: behaviour(self.program, *words) for words in (self.training, *self.others)}
        assert self.expected[self.training][0] == 0, self.expected[self.training]
        self.counting, self.profile = self._beside("counting"), self._beside("profile")
        self.instrumented = hotfold.instrument(self.program, self.counting, self.profile, exact=self.exact)
        assert behaviour(self.counting, *self.training) == self.expected[self.training]
        self.check(self.counting, env={"HOTFOLD_PROFILE": str(self._beside("unused"))})

    def optimize(self, skip=(), only=(), **settings):
        output = self._beside("fast")
        result = hotfold.optimize(
            self.program, output, profiles=[self.profile], settings=hotfold.Settings(**settings), skip=skip, only=only
        )
        # Users are safe when the verifier declines a copy, but it means that a pass is wrong.
        failures = [each for each in result.declined if "failed the check" in each.reason]
        assert not failures, failures
        self.check(output)
        return output, result

    def check(self, copy, **options):
        for words, expected in self.expected.items():
            assert behaviour(copy, *words, **options) == expected, words

    def _beside(self, role):
        return self.program.with_name(f"{self.program.name}.{role}{next(_numbers)}")


def entries(profile, program):
    return {function.name: function.entries for function in hotfold.show_profile(profile, program).functions}
