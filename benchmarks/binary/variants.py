"""What each tool makes of a subject from one training. All of it is kept until what it is made from changes."""

import importlib.util
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cache import digest, made
from sources import SourceSubject, stripped
from subjects import ENVIRONMENT, WORKLOADS, shell
from tools import BOLT_TUNINGS, bolt_instrument, bolt_optimize, costed, hotfold, hotfold_profile

# Each of hotfold's outputs, and the variant that it is made from.
REWRITES = {"hotfold": "input", "clang+hotfold": "clang", "gcc+hotfold": "gcc"}
VARIANTS = ["hotfold", *BOLT_TUNINGS, "clang", "gcc", "clang+hotfold", "gcc+hotfold"]


@cache
def _hotfold_digest():
    package = Path(importlib.util.find_spec("hotfold").origin).parent
    return digest(*sorted(each for each in package.rglob("*") if each.is_file() and "__pycache__" not in each.parts))


def with_levers(subject, flags):
    """The names of a shipped subject's outputs: by default, and with each of these sets of flags."""
    _, program = subject.build()
    profile = program.with_name("levers.prof")

    def count():
        hotfold_profile(subject, program)
        shutil.copy(program.with_name("hotfold.prof"), profile)

    def optimize(number, words):
        output = program.with_name(f"lever{number}")
        command = hotfold("optimize", program, "-o", output, "--profile", profile, "--json", *words.split())
        return made(output, [profile, words, _hotfold_digest()], lambda: costed(command, f"{output}.log")).name

    made(profile, [program, _hotfold_digest(), *sorted(WORKLOADS.glob("train.*"))], count)
    return [optimize(number, words) for number, words in enumerate(["", *flags])]


@dataclass(frozen=True)
class Training:
    subject: SourceSubject
    workload: str

    @property
    def folder(self):
        return self.subject.folder / f"trained-on-{self.workload}"

    def program(self, variant):
        """`variant` is "input" or one of `VARIANTS`. Flags of `optimize` may follow the name of one of `REWRITES`."""
        name, *flags = variant.split()
        if name in REWRITES:
            return self._hotfold(name, flags)
        if name in BOLT_TUNINGS:
            return self._bolt(name)
        return {"input": lambda: self.subject.build()[1], "clang": self._clang, "gcc": self._gcc}[name]()

    def _train(self, program, **environment):
        command = self.subject.invocation(program, self.workload)
        subprocess.run(command, env=ENVIRONMENT | environment, check=True, stdout=subprocess.DEVNULL)

    def _profile(self, profile, ingredients, make):
        return made(profile, self.subject.invocation(digest(*ingredients), self.workload), make)

    def _hotfold(self, name, flags):
        program = self.program(REWRITES[name])
        counting, profile = self.folder / f"{name}-counting", self.folder / f"{name}.prof"

        def count():
            profile.unlink(missing_ok=True)
            costed(hotfold("instrument", program, "-o", counting, "--profile", profile), f"{counting}.log")
            self._train(counting)

        self._profile(profile, [program, _hotfold_digest()], count)
        output = self.folder / "".join([name, *flags]).replace("/", "_")
        command = hotfold("optimize", program, "-o", output, "--profile", profile, "--json", *flags)
        return made(output, [program, profile, flags, _hotfold_digest()], lambda: costed(command, f"{output}.log"))

    def _bolt(self, tuning):
        linked, _ = self.subject.build()
        counting, profile, output = (self.folder / name for name in ("bolt-counting", "bolt.fdata", tuning))

        def count():
            bolt_instrument(linked, counting, profile)
            self._train(counting)

        self._profile(profile, [linked], count)
        ingredients = [linked, profile, BOLT_TUNINGS[tuning]]
        return made(output, ingredients, lambda: bolt_optimize(linked, output, profile, tuning))

    def _clang(self):
        counting = self.subject.compile("clang", "-fprofile-generate", self.subject.folder / "clang-counting")
        raw, profile = self.folder / "clang.profraw", self.folder / "clang.profdata"

        def count():
            raw.unlink(missing_ok=True)
            self._train(counting, LLVM_PROFILE_FILE=str(raw))
            shell(f"llvm-profdata-22 merge '{raw}' -o '{profile}'")

        self._profile(profile, [counting], count)
        flags = f"-fprofile-use={profile.name} -flto"
        linked = self.subject.compile("clang", flags, self.folder / "clang-linked", profile)
        return stripped(linked, self.folder / "clang")

    def _gcc(self):
        counting = self.subject.compile("gcc", "-fprofile-generate", self.subject.folder / "gcc-counting")
        counts = self.folder / "gcc-profile"

        def count():
            shutil.rmtree(counts, ignore_errors=True)
            self._train(counting, GCOV_PREFIX=str(counts), GCOV_PREFIX_STRIP="999")

        self._profile(counts, [counting], count)
        flags, profile = "-fprofile-use -flto=1 -Werror=missing-profile", digest(*sorted(counts.glob("*.gcda")))
        return stripped(self.subject.compile("gcc", flags, counts / "linked", profile), self.folder / "gcc")
