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
DEBIAN = {
    "Makefile": "app: app.c\ninstall: app\n\tinstall -D app $(DESTDIR)/usr/bin/app\nclean:\n\trm -f app\n",
    "debian/control": """Source: app
Maintainer: Maintainer <maintainer@example.org>
Build-Depends: debhelper-compat (= 13)
Rules-Requires-Root: NEEDS_ROOT

Package: app
Architecture: any
Depends: ${shlibs:Depends}, ${misc:Depends}
Description: sample program
""",
    "debian/changelog": """app (1.0) unstable; urgency=medium

  * First release.

 -- Maintainer <maintainer@example.org>  Mon, 01 Jan 2024 00:00:00 +0000
""",
}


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


def debian_packages(project, needs_root="no", **settings):
    """Builds them by the recipe, and unpacks them into one root."""
    (project / "debian").mkdir(exist_ok=True)
    for name, text in DEBIAN.items():
        (project / name).write_text(text.replace("NEEDS_ROOT", needs_root))
    (project / "debian/rules").write_text(recipe("A Debian package", "make"))
    (project / "debian/rules").chmod(0o755)
    follow("A Debian package", project, env={**tools.ENVIRONMENT, **settings})
    for package in project.parent.glob("*.deb"):
        tools.run("dpkg-deb", "--extract", package, project.parent / "root")
    return project.parent / "root"


def test_debian_package(project):
    root = debian_packages(project.rename(project.with_name("app-1.0")))
    original, shipped = project.with_name("app-1.0") / "app", root / "usr/bin/app"
    assert tools.run(shipped, 999).stdout == tools.run(original, 999).stdout != ""
    headers = tools.run("readelf", "-SW", shipped).stdout
    assert ".hotfold.hot" in headers and ".symtab" not in headers and ".debug_info" not in headers
    steps = "break run", "break execute", "run", "continue", "delete", "next", "bt", "info symbol $pc"
    setting = f"set debug-file-directory {root}/usr/lib/debug"
    flags = [word for step in steps for word in ("-ex", step)]
    text = tools.run("gdb", "-batch", "-nx", "-iex", setting, *flags, "--args", shipped, 999).stdout
    assert re.search(r"^#0 +execute \(.*app\.c:\d+\n#1 .* run \(rounds=.*app\.c:\d+", text, re.MULTILINE), text
    assert "in section .hotfold.hot" in text


@pytest.mark.long
def test_debian_package_is_reproducible_and_gains_no_lintian_tag(project):
    project = project.rename(project.with_name("app-1.0"))
    shipped, results = project.parent / "root/usr/bin/app", []
    for needs_root, options in (("no", ""), ("binary-targets", ""), ("no", "noopt")):
        debian_packages(project, needs_root, DEB_BUILD_OPTIONS=options)
        command = "lintian", "--display-info", "--fail-on=none", *project.parent.glob("*.deb")
        results.append((shipped.read_bytes(), set(tools.run(*command).stdout.splitlines())))
    (first, tags), (second, _), (plain, plain_tags) = results
    assert first == second and b".hotfold.hot" in first and b".hotfold.hot" not in plain
    assert plain_tags and tags <= plain_tags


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
