"""`hotfold cc` in the place of a compiler."""

import json
import os
import subprocess
import sys

import pytest

from hotfold.call_paths import read_call_paths
from hotfold.compiler import compile_with_contexts
from hotfold.llvm.contexts.runtime_archive import runtime_archive

HOTFOLD = f"{sys.executable} -m hotfold"
LIBRARY = "static int inner(int x) { return x; }\nint apply(int (*f)(int)) { return f(inner(0)); }\n"
MAIN = '#include "lib.h"\nstatic int back(int x) { return x; }\nint main(void) { return apply(back); }\n'
THROUGH_LIBRARY = {"main": 1, "main;apply": 1, "main;apply;inner": 1, "main;apply;back": 1}


@pytest.fixture
def project(shop):
    shop.write("lib.h", "int apply(int (*f)(int));\n")
    shop.write("lib.c", LIBRARY)
    shop.write("main.c", MAIN)
    return shop


def test_make_with_dependency_files_and_an_archive(project):
    rules = "CFLAGS = -O2 -MMD -Wall -Werror\napp: main.o lib.a\n\t$(CC) $^ -o $@\nlib.a: lib.o\n\tar rc $@ $^\n"
    project.write("Makefile", rules)
    assert project.run("make", f"CC={HOTFOLD} cc --contexts", MAKEFLAGS="").stderr == ""
    assert (project.folder / "main.d").read_text() == "main.o: main.c lib.h\n"
    assert ".debug_" not in project.run("readelf", "-S", "main.o").stdout
    project.run("./app")
    assert project.folded() == THROUGH_LIBRARY
    assert [(path.file, path.line) for _, path in read_call_paths(project.profile).walk()][:2] == [
        ("main.c", 3),
        ("lib.c", 2),
    ]


def test_cmake_with_a_shared_library_and_both_languages(project):
    project.write(
        "main.cpp", 'extern "C" {\n#include "lib.h"\n}\nint main() { return apply([](int x) { return x; }); }'
    )
    targets = "add_library(lib SHARED lib.c)\nadd_executable(app main.cpp)\ntarget_link_libraries(app lib)\n"
    project.write("CMakeLists.txt", f"cmake_minimum_required(VERSION 3.20)\nproject(app C CXX)\n{targets}")
    compilers = {"CC": f"{HOTFOLD} cc --contexts", "CXX": f"{HOTFOLD} c++ --contexts"}
    configured = project.run("cmake", "-B", "out dir", "-DCMAKE_BUILD_TYPE=RelWithDebInfo", **compilers).stdout
    assert "Detecting CXX compiler ABI info - done" in configured
    project.run("cmake", "--build", "out dir", MAKEFLAGS="")
    project.run("out dir/app")
    assert project.folded()["main;apply;inner"] == 1


@pytest.mark.parametrize(
    "options",
    [["-static"], ["-static-pie"], ["-no-pie", "-fno-pic", "-g"], ["-fuse-ld=lld", "-flto=thin"], ["-save-temps"]],
    ids=" ".join,
)
def test_link_modes_through_a_response_file(project, cli, options):
    project.write("my args", "\r\n".join(["-O2", *options, "main.c", '"lib.c"', """'-DTEXT="a $b"'""", "-o app"]))
    assert cli("cc", "--contexts", "@my args", cwd=project.folder).stderr == ""
    project.run("./app")
    assert project.folded() == THROUGH_LIBRARY


def test_library_that_is_loaded_late_and_unloaded_joins_the_tree(project):
    host = """
        #include <dlfcn.h>
        #include <unistd.h>
        static int back(int x) { return x; }
        int main(void) {
            void *library = dlopen("./lib.so", RTLD_NOW);
            ((int (*)(int (*)(int)))dlsym(library, "apply"))(back);
            return dlclose(library) || fork() < 0;
        }
    """
    project.build(project.folder / "lib.c", "-O2", "-shared", "-fPIC", "-Wl,-z,defs", output="lib.so")
    project.run(project.build(project.write("host.c", host), "-O2"))
    assert project.folded() == THROUGH_LIBRARY


def test_library_counts_in_a_host_that_does_not(project):
    project.build(project.folder / "lib.c", "-shared", "-fPIC", output="lib.so")
    project.run("gcc", "main.c", "./lib.so", "-o", "host")
    project.run("./host")
    assert project.folded() == {"apply": 1, "apply;inner": 1}


def test_library_that_hides_the_runtime_counts_in_a_tree_of_its_own(project):
    script = project.write("exports", "{ global: apply; local: *; };")
    project.build(project.folder / "lib.c", "-shared", "-fPIC", f"-Wl,--version-script={script}", output="lib.so")
    project.run(project.build(project.folder / "main.c", project.folder / "lib.so"))
    assert project.folded() == {"main": 1, "main;back": 1, "apply": 1, "apply;inner": 1}


def test_command_too_long_for_the_kernel(project):
    project.write("many", " ".join(f"-DNAME{number}={'1' * 100} -Wl,-L/absent/{'x' * 100}" for number in range(1200)))
    project.run(project.build(project.folder / "main.c", project.folder / "lib.c", f"@{project.folder / 'many'}"))
    assert project.folded() == THROUGH_LIBRARY


def test_clang_answers_what_needs_no_code(project, cli):
    assert "clang version 22" in cli("cc", "--contexts", "--version").stdout
    assert "1 + 1" in cli("c++", "--contexts", "-E", "-DX=1", "-x", "c++", "-", input="X + X").stdout


def test_errors_and_warnings_are_clangs_and_come_once(project, cli):
    project.write("bad.c", "int f(void) { int unused; return missing; }")
    before = set(os.listdir(project.folder))
    error = cli("cc", "--contexts", "-c", "bad.c", "-lm", cwd=project.folder, status=1).stderr
    assert (error.count("undeclared identifier"), error.count("input unused")) == (1, 1)
    assert "absent.c" in cli("cc", "--contexts", "absent.c", status=1).stderr
    assert "x86-64 Linux" in cli("cc", "--contexts", "-m32", "-c", "lib.c", cwd=project.folder, status=1).stderr
    assert set(os.listdir(project.folder)) == before


def test_one_mode_must_be_chosen(cli):
    assert "--contexts or --use" in cli("cc", "x.c", status=2).stderr


def test_llvm_19_counts_too(project, cli):
    environment = {**os.environ, "HOTFOLD_LIBLLVM": "libLLVM.so.19.1"}
    cli("cc", "--contexts", "-O2", "main.c", "lib.c", "-o", "app", cwd=project.folder, env=environment)
    assert "clang version 19" in project.run("readelf", "-p", ".comment", "app").stdout
    project.run("./app")
    assert project.folded() == THROUGH_LIBRARY


def test_three_commands_with_no_settings(project, cli):
    options = {"cwd": project.folder, "env": {k: v for k, v in os.environ.items() if k != "HOTFOLD_PROFILE"}}
    cli("cc", "--contexts", "main.c", "lib.c", "-o", "app", **options)
    project.run("./app", HOTFOLD_PROFILE="")
    assert cli("context", "flame", **options).stdout == "Wrote flame.html: 4 calls.\n"


def test_everything_that_clang_writes_beside_the_object_is_written(project, cli):
    options = "-O2 -c ../lib.c --coverage -fstack-usage -ftime-trace -ftime-trace-granularity=0 -MD @../database"
    options += " -fsave-optimization-record --serialize-diagnostics lib.dia -Wmissing-prototypes"
    project.write("database", "-MJ 'the entry.json'")
    plain, ours = project.folder / "plain", project.folder / "ours"
    plain.mkdir(), ours.mkdir()
    said = subprocess.run(["clang-22", *options.split()], cwd=plain, capture_output=True, text=True).stderr
    assert cli("cc", "--contexts", *options.split(), cwd=ours).stderr == said != ""
    assert sorted(os.listdir(ours)) == sorted(os.listdir(plain)) and len(os.listdir(ours)) == 8
    for name in ("the entry.json", "lib.d", "lib.dia"):
        assert (ours / name).read_bytes() == (plain / name).read_bytes().replace(bytes(plain), bytes(ours))
    assert all(b"apply" in (ours / name).read_bytes() for name in ("lib.gcno", "lib.su", "lib.opt.yaml"))
    assert {"Frontend", "CodeGenPasses"} <= {
        each["name"] for each in json.loads((ours / "lib.json").read_text())["traceEvents"]
    }


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ('__attribute__((error("no"))) void never(void);\nvoid f(void) { never(); }', 1),
        ('__attribute__((warning("no"))) void never(void);\nvoid f(void) { int unused; never(); }', 0),
        ('void f(void) { __asm__("nonsense"); }', 1),
        ("int f(int i) { volatile char room[4096]; room[i] = 1; return room[0]; }", 0),
    ],
    ids=["error", "warning", "assembly", "frame"],
)
def test_back_end_complains_as_clangs_does(shop, capfd, monkeypatch, source, status):
    monkeypatch.chdir(shop.write("bad.c", source).parent)
    options = ["-O2", "-c", "bad.c", "-Wall", "-Wframe-larger-than=1000"]
    assert compile_with_contexts(options) == status
    assert (shop.folder / "bad.o").exists() == (status == 0)
    assert status or b"__hotfold" in (shop.folder / "bad.o").read_bytes()
    assert capfd.readouterr().err == shop.run("clang-22", *options, status=status).stderr != ""


def test_a_source_that_fails_does_not_stop_the_others(project, cli):
    project.write("bad.c", "nonsense")
    cli("cc", "--contexts", "-c", "bad.c", "lib.c", cwd=project.folder, status=1)
    assert (project.folder / "lib.o").exists()


def test_probes_of_configure_count_nothing_but_link_to_what_does(project, cli):
    project.build(project.folder / "lib.c", "-c", output="lib.o")
    project.write("confdefs.h", "")
    project.write("conftest.c", MAIN)
    assert cli("cc", "--contexts", "-Werror", "-c", "conftest.c", cwd=project.folder).stderr == ""
    cli("cc", "--contexts", "conftest.o", "lib.o", "-o", "conftest", cwd=project.folder)
    project.run("./conftest")
    assert project.folded() == {"apply": 1, "apply;inner": 1}


def test_runtime_is_compiled_once_and_needs_no_cache(project, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.folder / "cache"))
    first, cached = runtime_archive(project.folder), runtime_archive(project.folder)
    assert cached.parent == project.folder / "cache" / "hotfold" and cached.read_bytes() == first.read_bytes()
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.folder / "lib.c"))
    project.run(project.build(project.folder / "main.c", project.folder / "lib.c"))
    assert project.folded() == THROUGH_LIBRARY
