"""Train and rewrite copies of real programs, and compare how they behave. Prints a table, and fails on any difference.

Each script runs in an empty folder. It alone sees the copy at the program's path, so the machine's own files stay.
"""

import argparse
import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import hotfold
from hotfold.measure.launch import Launch

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build" / "corpus"
LIBRARIES = "/usr/lib/x86_64-linux-gnu"
PROGRAMS = {
    "cpython": "/usr/bin/python3.11",
    "postgres": "/usr/lib/postgresql/15/bin/postgres",
    "git": "/usr/bin/git",
    "perl": "/usr/bin/perl",
    "gdb": "/usr/bin/gdb",
    "cmake": "/usr/bin/cmake",
    "node": "/usr/bin/node",
    "ripgrep": "/usr/bin/rg",
    "libstdc++": f"{LIBRARIES}/libstdc++.so.6",
    "libc": f"{LIBRARIES}/libc.so.6",
}
# Every program of these packages only prints when it is given one of the arguments.
SWEPT_PACKAGES = """binutils-x86-64-linux-gnu bsdutils coreutils diffutils dpkg elfutils findutils grep gzip libc-bin
    llvm-22 make mawk patch patchelf procps sed tar util-linux xz-utils""".split()  # noqa: SIM905
SWEEP = 'for word in --help --version --no-such-option; do timeout 5 "$0" $word; echo "status $?"; done 2>&1'
SETTINGS = {"default": hotfold.Settings(), "all": hotfold.Settings(split="all", tail_duplication="aggressive")}


def empty_folder():
    shutil.rmtree(BUILD / "scratch", ignore_errors=True)
    (BUILD / "scratch").mkdir(parents=True)
    return BUILD / "scratch"


def behaviour(copy, program, command):
    launch = Launch(command, folder=empty_folder(), overlay=(copy, program))
    child = launch.start(subprocess.DEVNULL, subprocess.PIPE, subprocess.STDOUT, own_group=True)
    return child.communicate()[0], child.returncode


def check(name, program, training, judging):
    """The default's result, and which of the copies behave differently from the original."""
    expected = behaviour(program, program, judging)
    if expected[1]:
        sys.exit(f"{name} fails as it is: {expected[0][-2000:].decode(errors='replace')}")
    profile, counting = BUILD / "profile", BUILD / "counting"
    profile.unlink(missing_ok=True)
    hotfold.instrument(program, counting, profile)
    differing = ["counting"] if behaviour(counting, program, training) != behaviour(program, program, training) else []
    results = []
    for split, settings in SETTINGS.items():
        results.append(hotfold.optimize(program, BUILD / split, profiles=[profile], settings=settings))
        if (found := behaviour(BUILD / split, program, judging)) != expected:
            differing.append(split)
            (BUILD / f"{name}.expected").write_bytes(expected[0])
            (BUILD / f"{name}.{split}").write_bytes(found[0])
        for function in results[-1].declined:
            if "failed the check" in function.reason:
                print(f"{name}, {split}: {function.name}: {function.reason}", file=sys.stderr)
    return results[0], differing


def row(name, results, differing):
    reasons = Counter(function.reason.split(":")[0] for result in results for function in result.declined)
    shares = sorted(result.executed_covered for result in results)
    covered = f"{shares[len(shares) // 2]:.3f}" + (
        f" (median; {sum(share > 0.95 for share in shares)} above 0.95)" if shares[1:] else ""
    )
    declined = "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common(2)) or "none"
    moved = sum(result.functions_rewritten for result in results)
    print(f"| {name} | {', '.join(differing) or 'none'} | {moved:,} | {covered} | {declined} |", flush=True)
    return differing


def named(name):
    script = HERE / "scripts" / f"{name}.sh"
    result, differing = check(name, PROGRAMS[name], *(["bash", "-eu", script, role] for role in ("train", "judge")))
    return row(name, [result], differing)


def swept_programs():
    listed = subprocess.run(["dpkg", "--listfiles", *SWEPT_PACKAGES], check=True, capture_output=True, text=True)
    paths = {Path(line).resolve() for line in listed.stdout.splitlines() if line.startswith(("/bin/", "/usr/bin/"))}
    paths -= {Path("/usr/bin/timeout"), Path("/usr/bin/ld.so").resolve()}  # One runs the rest, and one is refused.
    return sorted(path for path in paths if path.is_file() and is_elf(path))


def is_elf(path):
    with path.open("rb") as stream:
        return stream.read(4) == b"\x7fELF"


def sweep():
    results, differing = [], []
    for program in swept_programs():
        command = ["bash", "-c", SWEEP, program]
        first, second = (behaviour(program, program, command) for _ in range(2))
        if first != second or b"status 124" in first[0]:
            print(f"{program}: left out, as it does not end or does not repeat itself", file=sys.stderr)
            continue
        result, splits = check(program.name, program, command, command)
        results.append(result)
        differing += [f"{program.name} ({split})" for split in splits]
    return row(f"{len(results)} programs of /usr/bin", results, differing)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(PROGRAMS)}, sweep")
    names = parser.parse_args().names or [*PROGRAMS, "sweep"]
    os.environ.update(LC_ALL="C", HOME=str(BUILD / "scratch"), PROJECT=str(HERE.parents[1]))
    os.environ.update(PYTHONHASHSEED="1", PYTHONDONTWRITEBYTECODE="1", PERL_HASH_SEED="1")
    print("| program | differences | functions moved | executed code covered | commonest reasons for declining |")
    print("| --- | --- | --- | --- | --- |")
    differences = [sweep() if name == "sweep" else named(name) for name in names]
    if any(differences):
        sys.exit(f"Behaviour differs; the outputs are in {BUILD}.")


if __name__ == "__main__":
    main()
