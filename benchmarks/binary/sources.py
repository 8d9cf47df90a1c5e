"""The subjects that are built from source, so that a compiler can rebuild them with a profile.

Each has three trainings, and is judged on three other workloads. One pass of such a workload is short enough for
callgrind, and a timed run repeats it. Random seeds are fixed, so that every run executes the same instructions.
"""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import documents
from cache import made
from subjects import BUILD, HERE, WORKLOADS, shell

CONTEXTS, DEBIAN = HERE.parent / "contexts", BUILD / "debian"
TRAININGS = 3


@cache
def _apt():
    """apt-get, with source lists of its own for the machine's Debian mirrors. The machine's lists stay as they are."""
    (DEBIAN / "lists" / "partial").mkdir(parents=True, exist_ok=True)
    form = "deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)"
    lines = shell(f"apt-get indextargets --format '{form}' 'Origin: Debian' 'Created-By: Packages'").splitlines()
    if not lines:
        raise SystemExit("apt knows no Debian mirror to take sources from; run apt-get update.")
    (DEBIAN / "sources.list").write_text("".join(f"{line}\n" for line in dict.fromkeys(lines)))
    apt = (
        f"apt-get -qq -o Dir::Etc::SourceList='{DEBIAN}/sources.list' -o Dir::Etc::SourceParts=- "
        f"-o Dir::State::Lists='{DEBIAN}/lists' -o Dir::Cache='{DEBIAN}'"
    )
    shell(f"{apt} update")
    return apt


def _upstream(package, prepare="true"):
    """The authors' tree from Debian's source package."""
    folder = DEBIAN / package
    if not folder.exists():
        apt = _apt()
        with tempfile.TemporaryDirectory(dir=DEBIAN) as scratch:
            shell(f"cd '{scratch}' && {apt} source --download-only {package} && mkdir tree")
            shell(f"cd '{scratch}/tree' && tar -x --strip-components=1 -f ../*.orig.tar.?z && {prepare}")
            Path(scratch, "tree").rename(folder)
    return folder


def _duktape():
    folder = Path("/usr/share/duktape")
    text = (folder / "duktape.c").read_bytes()
    for random, fixed in (
        (b"res->hash_seed = (duk_uint32_t) (duk_uintptr_t) res;", b"res->hash_seed = 1;"),
        (b"(duk_uint64_t) duk_time_get_ecmascript_time(res->heap_thread);", b"1;"),
        (b"res->rnd_state[1] ^= tmp_u64;", b""),
    ):
        if text.count(random) != 1:
            raise SystemExit(f"{folder}/duktape.c seeds itself in a new way: it lacks {random.decode()}")
        text = text.replace(random, fixed)
    return {"duktape.c": text} | _files(folder.glob("*.h"))


def _lua():
    library = (each for each in _upstream("lua5.4").glob("src/*.[ch]") if each.name not in ("lua.c", "luac.c"))
    return {f"lua5.4/{name}": text for name, text in _files(library).items()}


def _sqlite():
    folder = _upstream("sqlite3", "./configure --disable-tcl && make sqlite3.c")
    return _files(folder.glob("sqlite3.[ch]"))


def _pugixml():
    return _files(_upstream("pugixml").glob("src/*pp"))


def _files(paths):
    return {path.name: path.read_bytes() for path in sorted(paths)}


def _scripts(*paths):
    return {path.stem: lambda path=path: [path] for path in paths}


def _documents(suffix, **records):
    """`records` has the length of the document of each shape."""

    def arguments(shape):
        path, write = BUILD / "documents" / f"{shape}.{suffix}", {"json": documents.json_lines, "xml": documents.xml}
        made(
            path,
            [Path(documents.__file__), records[shape]],
            lambda: path.write_text(write[suffix](shape, records[shape]), "utf-8"),
        )
        return [path, *(documents.SHAPES[shape][1] if suffix == "xml" else [])]

    return {shape: lambda shape=shape: arguments(shape) for shape in records}


@dataclass(frozen=True)
class SourceSubject:
    name: str
    main: Path
    library: Callable[[], dict[str, bytes]]
    """The name and contents of each source file."""
    trainings: dict[str, Callable[[], list]]
    judges: dict[str, Callable[[], list]]
    """For each workload, the maker of the program's arguments."""
    flags: str = ""

    @property
    def folder(self):
        return BUILD / self.name

    @property
    def is_cxx(self):
        return self.main.suffix == ".cpp"

    def invocation(self, program, workload, passes=1):
        return [program, *(self.trainings | self.judges)[workload](), str(passes)]

    def command(self, role, program):
        """As for a `Subject`, with the first workload of that role."""
        return self.invocation(program, next(iter(self.trainings if role == "train" else self.judges)))

    def compile(self, compiler, flags, output, profile=None):
        """`compiler` is "clang" or "gcc". It runs in the output's folder, where GCC looks for counts."""
        files = self.library() | {"once.c": self.main.read_bytes()}
        files[f"repeat{self.main.suffix}"] = (HERE / "mains" / "repeat.c").read_bytes()
        units = [name for name in files if name.endswith((".c", ".cpp")) and name != "once.c"]
        driver = {"clang": ["clang-22", "clang++-22"], "gcc": ["gcc", "g++"]}[compiler][self.is_cxx]
        # Profiles know a function by its source's path, and GCC's also by the -dumpdir, so all builds use the same.
        own = "-fuse-ld=lld -Wl,--threads=1" if compiler == "clang" else "-dumpdir gcc-"
        words = f"{driver} -O2 {own} {self.flags} {flags} -Wl,-z,now"
        source = self.folder / "source"

        def make():
            shutil.rmtree(source, ignore_errors=True)
            for name, text in files.items():
                (source / name).parent.mkdir(parents=True, exist_ok=True)
                (source / name).write_bytes(text)
            paths = " ".join(f"'{source / name}'" for name in units)
            shell(f"cd '{output.parent}' && {words} -I'{source}' {paths} -lm -o {output.name}")

        return made(output, [words, shell(f"{driver} --version"), files, profile], make)

    def build(self):
        """The program with its symbols and relocations, for BOLT; and the stripped copy that hotfold gets."""
        linked = self.compile("clang", "-Wl,--emit-relocs", self.folder / "linked")
        return linked, stripped(linked, self.folder / "input")


def stripped(program, output):
    return made(output, [program], lambda: shell(f"strip '{program}' -o '{output}'"))


# The scripts that other benchmarks train and judge on are too long for callgrind, so here both kinds train.
SOURCE_SUBJECTS = [
    SourceSubject(
        "duktape",
        CONTEXTS / "duktape_main.c",
        _duktape,
        _scripts(CONTEXTS / "train.js", CONTEXTS / "judge.js", WORKLOADS / "duktape/shop.js"),
        _scripts(*(WORKLOADS / f"duktape/{name}.js" for name in ("rays", "machine", "markup"))),
    ),
    SourceSubject(
        "lua-source",
        HERE / "mains/lua.c",
        _lua,
        _scripts(WORKLOADS / "train.lua", WORKLOADS / "judge.lua", WORKLOADS / "lua/office.lua"),
        _scripts(*(WORKLOADS / f"lua/{name}.lua" for name in ("orbits", "codecs", "logic"))),
        "-DLUA_USE_POSIX '-Dluai_makeseed(L)=1' '-Dl_randomizePivot()=~0u'",
    ),
    SourceSubject(
        "sqlite-source",
        HERE / "mains/sqlite.c",
        _sqlite,
        _scripts(WORKLOADS / "train.sql", WORKLOADS / "judge.sql", WORKLOADS / "sqlite/school.sql"),
        _scripts(*(WORKLOADS / f"sqlite/{name}.sql" for name in ("graph", "notes", "sensors"))),
    ),
    SourceSubject(
        "json",
        HERE / "mains/json.cpp",
        dict,  # nlohmann's library is all headers.
        _documents("json", orders=5000, events=5000, packages=5000),
        _documents("json", outlines=250, articles=400, syntax=300),
        "-std=c++17 -DNDEBUG",
    ),
    SourceSubject(
        "pugixml",
        HERE / "mains/pugixml.cpp",
        _pugixml,
        _documents("xml", orders=20000, events=20000, packages=20000),
        _documents("xml", outlines=2000, articles=2500, syntax=2000),
        "-std=c++17 -DNDEBUG",
    ),
]
