"""The lines that docs/recipes.md gives for an rpm, under rpmbuild with Fedora's settings for debug data."""

import re

from fit import tools
from habits.test_recipes import recipe

SPEC = """Name: app
Version: 1.0
Release: 1
Summary: Sample program
License: MIT
Source0: app.c
%description
%debug_package
%prep
%setup -q -c -T
cp %{SOURCE0} .
%build
gcc -O2 -g app.c -o app
%install
install -D app %{buildroot}%{_bindir}/app
RECIPE
%files
%{_bindir}/app
"""
FEDORA = "_include_minidebuginfo 1", "_include_gdb_index 1", "_debugsource_packages 1"


def test_the_package_names_moved_code_and_its_debuginfo_has_the_lines(tmp_path):
    (tmp_path / "app.c").write_bytes(tools.SOURCE.read_bytes())
    (tmp_path / "app.spec").write_text(SPEC.replace("RECIPE", recipe("A Debian package", "spec")))
    folders = (f"_{name} {tmp_path}" for name in ("topdir", "sourcedir", "tmppath", "dbpath"))
    tools.run("rpmbuild", "-bb", *(f"--define={each}" for each in (*folders, *FEDORA)), tmp_path / "app.spec")
    tools.run(
        "bash", "-ec", "mkdir root; for each in RPMS/*/*.rpm; do rpm2cpio $each | cpio -id -D root; done", cwd=tmp_path
    )
    steps = "break execute", "run", "delete", "stepi 2", "bt", "info symbol $pc"
    flags = [word for step in steps for word in ("-ex", step)]
    for folder, place in (("nowhere", r"\)$"), ("root/usr/lib/debug", r".* at app\.c:\d+")):
        setting = f"set debug-file-directory {tmp_path / folder}"
        command = "gdb", "-batch", "-nx", "-iex", setting, *flags, "--args", tmp_path / "root/usr/bin/app", 999
        text = tools.run(*command).stdout
        assert re.search(rf"^#0 .*execute \({place}.*\n#1 .* run \({place}", text, re.MULTILINE), text
        assert "in section .hotfold.hot" in text
