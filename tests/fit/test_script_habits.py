"""What build scripts pass to BOLT's tools, and those accept."""

from fit import tools


def test_patterns_take_posix_classes_as_bolt_does(machine, counts, bolts_fdata, tmp_path):
    flags = "-o", tmp_path / "fast", "-skip-funcs=[[:lower:]]xec[[:alnum:]_]+(/1)?"
    theirs = tools.run("llvm-bolt-22", machine, "-data", bolts_fdata, "-v=1", *flags)
    assert "skipping processing execute" in theirs.stdout + theirs.stderr
    assert not tools.run("hotfold-bolt", machine, "-data", counts, *flags).stderr
    assert tools.moved_functions(tmp_path / "fast") & {"run", "execute"} == {"run"}
    assert "[:alfa:]" in tools.run("hotfold-bolt", machine, *flags, "-funcs=[[:alfa:]]", status=1).stderr


def test_empty_names_and_dev_null_write_nothing(machine, counts, tmp_path):
    words = "hotfold-bolt", machine, "-data", counts, "-o", "/dev/null", "-log-file=", "-w="
    assert "Moved" in tools.run(*words, cwd=tmp_path).stdout
    assert not tools.run("hotfold-merge-fdata", counts, "-o", "/dev/null").stdout
    assert not list(tmp_path.iterdir())
