"""The programs that the benchmark times: how each is built, trained and judged."""

import os
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
EXAMPLES, WORKLOADS = HERE.parents[1] / "examples", HERE / "workloads"
BUILD = (HERE.parents[1] / "build" / "bench").resolve()
POSTGRES = Path("/usr/lib/postgresql/15/bin")
PYTHON_CONFIG = Path("/usr/lib/python3.11/config-3.11-x86_64-linux-gnu")
ENVIRONMENT = {**os.environ, "PYTHONHOME": "/usr", "PYTHONHASHSEED": "1", "PERL_HASH_SEED": "1"}


def shell(command):
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@dataclass(frozen=True)
class Subject:
    name: str
    command: Callable[[str, Path], list]
    """From "train" or "judge", and the program, to the words that run it."""
    link: str = ""
    """For the programs that BOLT can take, which need a special link."""
    stock: str = ""

    def build(self):
        """The program with its symbols and relocations, if we link it; and the stripped copy that hotfold gets."""
        folder = BUILD / self.name
        folder.mkdir(parents=True, exist_ok=True)
        linked, stripped = folder / "linked", folder / "input"
        if not stripped.exists():
            if self.link:
                shell(f"{self.link} -o '{linked}' -Wl,--emit-relocs -Wl,-z,now && strip '{linked}' -o '{stripped}'")
            else:
                shutil.copy(shell(f"echo {self.stock}"), stripped)
        return linked, stripped


def script(suffix, *flags):
    return lambda role, program: [program, *flags, WORKLOADS / f"{role}.{suffix}"]


def compile_example(role, program):
    return [
        program,
        "-quiet",
        "-imultiarch",
        "x86_64-linux-gnu",
        "-D_GNU_SOURCE",
        "-O2",
        EXAMPLES / f"{role}.cpp",
        "-o",
        "-",
    ]


def compile_bitcode(role, program):
    bitcode = BUILD / f"{role}.bc"
    if not bitcode.exists():
        shell(f"clang++-22 -w -O2 -Xclang -disable-llvm-passes -emit-llvm -c '{EXAMPLES}/{role}.cpp' -o '{bitcode}'")
    return [program, bitcode]


def query_postgres(role, program):
    """One backend, on a copy of a fresh cluster. PostgreSQL refuses to be root, so a user namespace hides that."""
    fresh, data = BUILD / "postgres" / "fresh", program.with_name(f"{program.name}.data")
    not_root = ["unshare", "--map-user=1000", "--map-group=1000"]
    if not fresh.exists():
        shell(f"{' '.join(not_root)} {POSTGRES}/initdb -N --locale=C -D '{fresh}'")
    shutil.rmtree(data, ignore_errors=True)
    shutil.copytree(fresh, data)
    settings = "-c jit=off -c temp_buffers=64MB -c work_mem=64MB -c exit_on_error=on"
    run = f'exec "$0" --single -F -D "$1" {settings} postgres < "$2"'
    return [*not_root, "sh", "-c", run, program, data, WORKLOADS / f"{role}.pgsql"]


LLVM_LIBRARIES = "$(llvm-config-22 --link-static --ldflags --libs passes bitreader x86codegen x86asmparser)"
SUBJECTS = [
    Subject("sqlite", script("sql"), f"gcc -O2 '{HERE}/mains/sqlite.c' -l:libsqlite3.a -lm"),
    Subject("lua", script("lua"), f"gcc -O2 '{HERE}/mains/lua.c' -l:liblua5.4.a -lm"),
    Subject(
        "perl",
        script("pl"),
        f"gcc -O2 $(/usr/bin/perl -MExtUtils::Embed -e ccopts) '{HERE}/mains/perl.c' -l:libperl.a -lm -lcrypt",
    ),
    Subject(
        "cpython",
        script("py", "-S"),
        f"gcc -no-pie -fno-lto {PYTHON_CONFIG}/python.o -Wl,--whole-archive {PYTHON_CONFIG}/libpython3.11.a "
        "-Wl,--no-whole-archive -Wl,-E -lexpat -lz -lm",
    ),
    Subject(
        "llvm",
        compile_bitcode,
        f"clang++-22 -O2 -I$(llvm-config-22 --includedir) '{HERE}/mains/llvm.cpp' {LLVM_LIBRARIES} "
        "-lz -l:libzstd.so.1 -fuse-ld=lld -Wl,--gc-sections",
    ),
    Subject("cc1plus", compile_example, stock="$(g++ -print-prog-name=cc1plus)"),
    Subject("python3.11", script("py", "-S"), stock="/usr/bin/python3.11"),
    Subject("postgres", query_postgres, stock=f"{POSTGRES}/postgres"),
]
