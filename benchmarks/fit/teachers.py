"""The programs from which the model of samples learns. None shares code with the subjects of `make bench-fit`."""

import sys
import tempfile
from pathlib import Path

from sampling import sample
from subjects import BUILD, HERE

import hotfold

FOLDER = BUILD / "teachers"
SECONDS = 15
LIBRARIES, JDK = "/usr/lib/x86_64-linux-gnu", "/usr/lib/jvm/java-17-openjdk-amd64"
# For each: the file that is counted and sampled, and a line of Bash that runs it in an empty folder.
TEACHERS = {
    "ruff": (
        Path(sys.executable).with_name("ruff"),
        'RAYON_NUM_THREADS=1 "$FILE" check -ne --isolated --select ALL /usr/lib/python3.11/{asyncio,email,xml};'
        'RAYON_NUM_THREADS=1 "$FILE" format -n --isolated --diff /usr/lib/python3.11/{asyncio,email} || true',
    ),
    "java": (
        f"{JDK}/lib/server/libjvm.so",
        f"{JDK}/bin/java -Xcomp -XX:-TieredCompilation -XX:+UseSerialGC -XX:-UsePerfData --list-modules",
    ),
    "gdb": (
        "/usr/bin/gdb",
        f"$FILE -batch -nx -readnow -ex 'maint set worker-threads 0' -ex 'info types ^__asan' -ex 'info scope malloc'"
        f" -ex 'x/30000i malloc' {LIBRARIES}/libasan.so.8",
    ),
    "mono": ("/usr/bin/mono-sgen", "$FILE --compile-all /usr/lib/mono/4.5/mscorlib.dll"),
    "cmake": (
        "/usr/bin/cmake",
        "echo 'project(p C)\nforeach(n RANGE 1000)\nadd_library(l${n} a.c)\nendforeach()' > CMakeLists.txt;"
        "touch a.c; rm -rf out; $FILE -B out",
    ),
    "postgres": (
        "/usr/lib/postgresql/15/bin/postgres",
        'rm -rf data; as() { unshare --map-user=1000 --map-group=1000 "$@"; }; as ${FILE%/*}/initdb -N -D data;'
        'as $FILE --single -F -D data -c jit=off postgres < "$BENCHMARKS/binary/workloads/train.pgsql"',
    ),
    "python": (
        "/usr/bin/python3.11",
        '$FILE -S "$BENCHMARKS/binary/workloads/train.py"; $FILE -m ast /usr/lib/python3.11/typing.py',
    ),
    "perl": ("/usr/bin/perl", '$FILE "$BENCHMARKS/binary/workloads/judge.pl"; $FILE -MCPAN -MPod::Man -e 1'),
    "ruby": (f"{LIBRARIES}/libruby-3.1.so.3.1", 'ruby3.1 -rrdoc/rdoc "$BENCHMARKS/corpus/programs/work.rb" judge'),
    "php": ("/usr/bin/php8.2", '$FILE -n "$BENCHMARKS/corpus/programs/work.php" judge'),
}


def recordings(name):
    """The file, its counts and its samples, all of the same work. They are kept."""
    file, line = TEACHERS[name]
    counts, samples = FOLDER / f"{name}.prof", FOLDER / f"{name}.data"
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not samples.exists():
        with tempfile.TemporaryDirectory() as folder:
            variables = f"FILE={file}", f"BENCHMARKS={HERE.parent}", "PERL_HASH_SEED=1", "PYTHONHASHSEED=1"
            command = ["env", "-C", folder, *variables, "bash", "-ec", f"exec >/dev/null 2>&1; {line}"]
            if hotfold.record(file, counts, command).training_status:
                sys.exit(f"The workload of {name} failed.")
            sample(command, SECONDS, samples)
    return file, counts, samples
