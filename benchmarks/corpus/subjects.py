"""What the corpus holds: the entries of subjects.toml, and the programs of the sweep."""

import subprocess
import tomllib
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build" / "corpus"
# Every program of these packages only prints when it is given one of the arguments.
SWEPT_PACKAGES = """binutils-x86-64-linux-gnu bsdutils coreutils diffutils dpkg elfutils findutils grep gzip libc-bin
    llvm-22 make mawk patch patchelf procps sed tar util-linux xz-utils""".split()  # noqa: SIM905
SWEEP = """for word in --help --version --no-such-option; do
    status=0; timeout 5 "$FILE" $word || status=$?
    echo "status $status"; [ $status != 124 ]
done"""


@dataclass(frozen=True)
class Subject:
    """subjects.toml explains the fields."""

    name: str
    title: str
    file: str
    run: str
    build: str = ""
    is_runtime: bool = False
    is_swept: bool = False

    @property
    def folder(self):
        return BUILD / self.name

    @property
    def built(self):
        return self.folder / "built"

    @property
    def path(self):
        return (self.built / self.file).resolve()


def listed_subjects():
    groups = tomllib.loads((HERE / "subjects.toml").read_text())
    return {
        name: Subject(name, is_runtime=group == "runtimes", **{"run": f'source "$SCRIPTS/{name}.sh"', **fields})
        for group, entries in groups.items()
        for name, fields in entries.items()
    }


def swept_subjects():
    listed = subprocess.run(["dpkg", "--listfiles", *SWEPT_PACKAGES], check=True, capture_output=True, text=True)
    paths = {Path(line).resolve() for line in listed.stdout.splitlines() if line.startswith(("/bin/", "/usr/bin/"))}
    paths -= {Path("/usr/bin/timeout"), Path("/usr/bin/ld.so").resolve()}  # One runs the rest, and one is refused.
    programs = sorted(path for path in paths if path.is_file() and is_elf(path))
    return [Subject(f"sweep{path}", path.name, str(path), SWEEP, is_swept=True) for path in programs]


def is_elf(path):
    with path.open("rb") as stream:
        return stream.read(4) == b"\x7fELF"
