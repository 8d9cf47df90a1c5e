"""The command lines of builds that use BOLT, with only the tools' names changed."""

import shutil

import pytest
from fit import tools

import hotfold

ALWAYS = "-reorder-blocks=ext-tsp -split-functions -update-debug-sections -dyno-stats"
SKIP = "-skip-funcs=_PyEval_EvalFrameDefault,sre_ucs1_match/1,scramble/1"
BUILDS = {
    "cpython": f"""
        cp app app.prebolt
        hotfold-bolt app -instrument -instrumentation-file-append-pid -instrumentation-file="$PWD/app.bolt" \
            -o app.bolt_inst -update-debug-sections {SKIP}
        mv app.bolt_inst app
        ./app 1000; ./app 2000
        hotfold-merge-fdata app.*.fdata > merged.fdata
        hotfold-bolt app.prebolt -o fast -data=merged.fdata {ALWAYS} {SKIP} -reorder-functions=cdsort -icf=0 \
            -inline-all -inline-ap -split-eh -reorder-functions-use-hot-size -peepholes=none -jump-tables=aggressive \
            -indirect-call-promotion=all -use-gnu-stack -frame-opt=hot""",
    "rustc": f"""
        hotfold-bolt -instrument app --instrumentation-file="$PWD/later/prof.fdata" --instrumentation-file-append-pid \
            -o counting
        mkdir later
        ./counting 1000 & ./counting 2000; wait
        hotfold-merge-fdata later/prof.fdata.* > merged.fdata
        hotfold-bolt app -data merged.fdata -o fast {ALWAYS} -reorder-functions=cdsort -split-strategy=cdsplit \
            -split-all-cold -jump-tables=move -icf=all""",
    "cargo-pgo": f"""
        mkdir profiles
        hotfold-bolt -instrument app --instrumentation-file-append-pid --instrumentation-file "$PWD/profiles/profile" \
            -update-debug-sections -o counting
        ./counting 1000; ./counting 2000
        hotfold-merge-fdata profiles/*.fdata > merged.fdata
        hotfold-bolt app -data merged.fdata -o fast {ALWAYS} -reorder-functions=hfsort -split-functions=2 \
            -split-all-cold -split-eh -jump-tables=move -use-gnu-stack -lite=1 -icf=1 -relocs""",
    "clang": f"""
        hotfold-bolt app -o counting -instrument --instrumentation-file-append-pid \
            --instrumentation-file="$PWD/prof.fdata"
        ./counting 1000; ./counting 2000
        hotfold-merge-fdata -o merged.fdata prof.fdata.*.fdata
        hotfold-bolt app -o fast -data merged.fdata {ALWAYS.replace(" -", " --")} -reorder-functions=cdsort \
            -split-all-cold -split-eh -use-gnu-stack""",
    "one file": """
        echo '1 main 4 1 run 0 0 7' > merged.fdata
        hotfold-bolt app -instrument -instrumentation-file merged.fdata -o counting
        (cd /; "$OLDPWD/counting" 3000)
        hotfold-bolt app -o=fast -b merged.fdata""",
}
NOTES = {"cpython": "-inline-all, -inline-ap, -frame-opt.", "rustc": "-icf.", "cargo-pgo": "-icf."}


@pytest.mark.parametrize("name", BUILDS)
def test_a_builds_command_lines_run_unchanged(machine, tmp_path, name):
    folder = tmp_path / "a build"
    folder.mkdir()
    shutil.copy(machine, folder / "app")
    notes = tools.run("bash", "-ec", BUILDS[name], cwd=folder).stderr
    assert tools.entries(folder / "merged.fdata", machine)["execute"] == 3000
    assert tools.run(folder / "fast", 999).stdout == tools.run(machine, 999).stdout
    hotfold.verify(machine, folder / "fast")
    moved = tools.moved_functions(folder / "fast")
    assert "execute" in moved and ("scramble" in moved) == (name != "cpython")
    assert f"no pass for {NOTES[name]}" in notes if name in NOTES else not notes


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("-skip-funcs=check.*,depth", b""),
        ("-skip-funcs-file=list", b"\xef\xbb\xbfchecksum \r\n\r\n  depth"),
        ("-funcs=execute,run,scramble,twice,halve,main", b""),
    ],
)
def test_functions_are_chosen_by_patterns_or_a_list(machine, counts, tmp_path, flag, text):
    (tmp_path / "list").write_bytes(text)
    assert not tools.run("hotfold-bolt", machine, "-o", "fast", "-data", counts, flag, cwd=tmp_path).stderr
    assert tools.moved_functions(tmp_path / "fast") == {"execute", "run", "scramble", "twice", "halve", "main"}


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["-reorder-blokcs=ext-tsp"], 2, "Unknown flag '-reorder-blokcs=ext-tsp'"),
        (["-split-strategy=best"], 2, "-split-strategy"),
        (["-log-file=./fast"], 2, "a file each"),
        (["-data"], 2, "-data needs a value"),
        (["-data=absent"], 1, "Cannot read absent"),
        (["-instrument", "-skip-funcs=a(b"], 1, "'a(b' is no regular expression"),
        (["-instrument", "-funcs=absent"], 1, "matches -funcs"),
    ],
)
def test_a_wrong_command_line_writes_nothing(machine, tmp_path, words, status, message):
    assert message in tools.run("hotfold-bolt", machine, "-o", "fast", *words, status=status, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_without_a_profile_the_output_is_a_copy(machine, tmp_path):
    assert "unchanged copy" in tools.run("hotfold-bolt", machine, "-o", tmp_path / "copy").stdout
    assert (tmp_path / "copy").read_bytes() == machine.read_bytes()


def test_merging_bolts_files_gives_what_its_own_tool_gives(bolts_fdata, tmp_path):
    (tmp_path / "part.fdata").write_text("".join(bolts_fdata.read_text().splitlines(True)[::2]))
    ours, theirs = (
        set(tools.run(tool, bolts_fdata, tmp_path / "part.fdata").stdout.splitlines())
        for tool in ("hotfold-merge-fdata", "merge-fdata-22")
    )
    assert ours == theirs and len(ours) > 30


def test_one_bad_file_among_many_is_named_and_can_be_left_out(bolts_fdata, tmp_path):
    (tmp_path / "cut.fdata").write_bytes(bolts_fdata.read_bytes() + b"1 run 2")
    command = "hotfold-merge-fdata", bolts_fdata, tmp_path / "cut.fdata"
    failed, merged = tools.run(*command, status=1), tools.run(*command, "--ignore-bad")
    assert not failed.stdout and "cut.fdata" in failed.stderr and "cut.fdata" in merged.stderr
    assert merged.stdout == tools.run(*command[:2]).stdout != ""


@pytest.mark.parametrize("text", ["Dear diary\n", "H", "\n"])
def test_a_file_that_is_no_profile_is_not_emptied(machine, tmp_path, text):
    (tmp_path / "mine").write_text(text)
    words = "hotfold-bolt", machine, "-instrument", "-instrumentation-file=mine", "-o", "counting"
    assert "is no profile" in tools.run(*words, status=1, cwd=tmp_path).stderr
    assert (tmp_path / "mine").read_text() == text


@pytest.mark.parametrize("how", ["--strip-all", "--strip-symbol=scramble"])
def test_a_name_to_skip_that_was_stripped_is_refused(machine, counts, tmp_path, how):
    tools.run("strip", how, machine, "-o", tmp_path / "app")
    words = "hotfold-bolt", "app", "-o", "fast", "-data", counts
    assert "stripped" in tools.run(*words, "-skip-funcs=scramble", status=1, cwd=tmp_path).stderr
    assert not (tmp_path / "fast").exists()
    address = next(each.address for each in hotfold.show_profile(counts, machine).functions if each.name == "scramble")
    assert f"func_{address:x}: it was named" in tools.run(*words, f"-skip-funcs={address:#x}", cwd=tmp_path).stdout
