"""Run each recipe from the text of docs/recipes.md, in a project of the kind that it speaks of."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from application.deployed import make_folder
from fit import tools

import hotfold

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
SERVER = r"""
#include <stdio.h>
int run(int rounds);
int main(void) {
    for (int rounds;;) {
        FILE *request = fopen("requests", "r");
        if (fscanf(request, "%d", &rounds) == 1) run(rounds);
        fclose(request);
        fclose(fopen("answers", "w"));
    }
}
"""
RUST = """
#[inline(never)]
fn step(value: u64) -> u64 { if value % 2 == 0 { value / 2 } else { value.checked_mul(3).unwrap() + 1 } }
fn main() {
    let rounds: u64 = std::env::args().nth(1).unwrap().parse().unwrap();
    println!("{}", (1..rounds).map(|start| step(step(start))).sum::<u64>());
}
"""


def recipe(heading, language="sh"):
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my project"
    folder.mkdir()
    shutil.copy(tools.SOURCE, folder / "app.c")
    return folder


def follow(heading, folder, **options):
    return tools.run("bash", "-ec", recipe(heading), cwd=folder, **options)


def check(original, optimized):
    assert hotfold.verify(original, optimized).functions_verified >= 3
    assert tools.run(optimized, 999).stdout == tools.run(original, 999).stdout != ""


def test_every_recipe_has_a_test():
    tested = set(re.findall(r'(?:follow|recipe)\("([^"]+)"', Path(__file__).read_text()))
    assert {section.split("\n")[0] for section in PAGE.split("\n## ")[1:] if "```" in section} == tested


def test_cmake(project):
    lines = "project(app C)", "add_executable(app app.c)", "enable_testing()", "add_test(NAME runs COMMAND app)"
    (project / "CMakeLists.txt").write_text("\n".join(["cmake_minimum_required(VERSION 3.20)", *lines]))
    follow("A make or CMake build", project)
    check(project / "build/app", project / "build/app.fast")


def test_make(project):
    (project / "Makefile").write_text(recipe("A make or CMake build", "make"))
    tools.run("make", "CFLAGS=-O2", cwd=project)
    check(project / "app", project / "app.fast")


def test_rust(project):
    (project / "src").mkdir()
    (project / "src/main.rs").write_text(RUST)
    (project / "Cargo.toml").write_text('[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n')
    follow("A Rust binary", project, env={**tools.ENVIRONMENT, "CARGO_NET_OFFLINE": "true"})
    check(project / "target/release/app", project / "app.fast")


def test_shared_library(project):
    library = tools.compiled(project / "libengine.so", "-shared", "-fPIC", "-DLIBRARY")
    (project / "host.c").write_text("int run(int), atoi(const char *); int main(int, char **);\n"
                                    "int main(int count, char **words) { return run(atoi(words[1])); }")  # fmt: skip
    tools.compiled(project / "host", f"-L{project}", "-lengine", "-Wl,-rpath,$ORIGIN", source=project / "host.c")
    result = follow("A shared library", project, env={**tools.ENVIRONMENT, "LD_DEBUG": "libs"})
    assert "calling init: fast/libengine.so" in result.stderr
    assert result.stdout.endswith(tools.run(project / "host", 100000).stdout)
    assert hotfold.verify(library, project / "fast/libengine.so").functions_verified >= 5


def test_running_server(project):
    (project / "server.c").write_text(SERVER)
    server = tools.compiled(project / "server", project / "server.c", "-DLIBRARY")
    tools.run("mkfifo", "requests", "answers", cwd=project)
    (project / "send-requests").write_text('#!/bin/sh\necho "$1" > requests; cat answers\n')
    (project / "send-requests").chmod(0o755)
    # Should a step fail, the server must not outlive the test.
    tools.run("bash", "-ec", "trap 'kill $! || true' EXIT\n" + recipe("A running server"), cwd=project)
    assert tools.entries(project / "server.prof", server)["execute"] == 20000
    assert "execute" in tools.moved_functions(project / "server.fast")


def test_speed_gate(project):
    """The verdict depends on the machine, so the test is that the job follows it."""
    original, shipped = tools.compiled(project / "app"), project / "dist/app"
    shipped.parent.mkdir()
    script = recipe("A speed gate in CI")
    job = subprocess.run(["bash", "-ec", script], cwd=project, env=tools.ENVIRONMENT, capture_output=True, text=True)
    result = json.loads((project / "bench.json").read_text())
    assert result["outputs"] == "same" and result["reached"] == (result["measurable"] and result["low"] >= 1.02)
    assert (job.returncode, shipped.exists()) == ((0, True) if result["reached"] else (1, False)), job.stderr
    check(original, project / "app.fast")


@pytest.fixture
def in_buildah(project, tmp_path):
    """Runs a script where the image localhost/app has the file `original` as /app."""
    storage = tmp_path / "storage.conf"
    storage.write_text(f'[storage]\ndriver = "vfs"\ngraphroot = "{tmp_path}/images"\nrunroot = "{tmp_path}/run"\n')
    environment = {**tools.ENVIRONMENT, "CONTAINERS_STORAGE_CONF": str(storage), "BUILDAH_ISOLATION": "chroot"}

    def run(script):
        return tools.run(
            *["buildah", "unshare"] * bool(os.geteuid()), "bash", "-ec", script, cwd=project, env=environment
        ).stdout

    tools.compiled(tmp_path / "original", "-static")
    run("c=$(buildah from scratch); buildah copy $c ../original /app; buildah commit --rm $c localhost/app")
    return run


def check_image(in_buildah, project):
    script = (
        "c=$(buildah from --pull=never localhost/app:fast); cp $(buildah mount $c)/app shipped; buildah run $c /app 9"
    )
    assert in_buildah(script) == tools.run(project.parent / "original", 9).stdout
    check(project.parent / "original", project / "shipped")


def test_container_image(project, in_buildah):
    in_buildah(recipe("A container image"))
    check_image(in_buildah, project)


def test_application_in_a_container_image(project, in_buildah, tmp_path):
    original = shutil.copy(tmp_path / "original", project / "app")
    hotfold.optimize(original, project / "optimized", ["{}", "1000"])
    make_folder(project / "app.fast", {"/app": (project / "optimized").read_bytes()}, project)
    in_buildah(recipe("An application in a container image"))
    check_image(in_buildah, project)
