"""Merging folders, and the profiles of several builds."""

import json
import shutil
from itertools import permutations

import pytest
from fit import tools
from hypothesis import given, settings
from hypothesis import strategies as st

import hotfold
from hotfold.profile.bundle import read_bundle
from hotfold.profile.merge import merged_file


@pytest.fixture(scope="module")
def newer(tmp_path_factory):
    program = tools.compiled(tmp_path_factory.mktemp("newer") / "machine", "-DEDITION=2")
    return program, tools.recorded(program, 1000)


def test_a_folder_gives_its_profiles_whatever_their_names(machine, counts, tmp_path):
    (tmp_path / "host 2").mkdir()
    for name in ("a.fdata", "prof.fdata.123", "host 2/app.prof"):
        shutil.copy(counts, tmp_path / name)
    (tmp_path / "README").write_text("Counts of last week\n")
    for redirection in ("> sum.fdata", "-o sum.fdata"):
        notes = tools.run("bash", "-c", f"hotfold-merge-fdata . {redirection}", cwd=tmp_path).stderr
        assert tools.entries(tmp_path / "sum.fdata", machine)["execute"] == 300000
        assert "Left out: ./README" in notes and "sum" not in notes


def test_a_folder_of_bolts_files_gives_what_its_own_tool_gives(bolts_fdata, tmp_path):
    (tmp_path / "empty").mkdir()
    for name in ("a.fdata", "prof.fdata.123"):
        shutil.copy(bolts_fdata, tmp_path / name)
    ours, theirs = (tools.run(tool, tmp_path).stdout.splitlines() for tool in ("hotfold-merge-fdata", "merge-fdata-22"))
    assert sorted(ours) == sorted(theirs) != []
    assert "holds no profile" in tools.run("hotfold-merge-fdata", tmp_path / "empty", status=1).stderr


def test_the_odd_one_out_does_not_depend_on_the_order(counts, bolts_fdata, newer, tmp_path):
    again = shutil.copy(newer[1], tmp_path / "again")
    for paths, odd in (
        ([counts, newer[1], again], counts),
        ([counts, newer[1]], newer[1]),
        ([bolts_fdata, again, again], bolts_fdata),
    ):
        results = [merged_file(order, ignore_bad=True) for order in permutations(paths)]
        assert {result.data for result in results} == {merged_file([p for p in paths if p != odd], False).data}
        assert all([problem.split()[0] for problem in result.problems] == [str(odd)] for result in results)
        with pytest.raises(hotfold.HotfoldError, match=f"{odd} is (of|in) another"):
            hotfold.merge_profiles(paths, tmp_path / "sum")


def test_the_stand_in_keeps_the_counts_of_both_builds(machine, counts, newer, tmp_path):
    for name, order in (("one", [counts, newer[1]]), ("other", [newer[1], counts])):
        assert "2 programs or builds" in tools.run("hotfold-merge-fdata", *order, "-o", tmp_path / name).stderr
    assert (tmp_path / "one").read_bytes() == (tmp_path / "other").read_bytes()
    hotfold.merge_profiles([newer[1], tmp_path / "one"], tmp_path / "more")
    for program in (machine, newer[0]):
        assert tools.entries(tmp_path / "more", program)["execute"] == 102000
    assert tools.check_optimized(newer[0], tmp_path / "one").profile_is_stale


def test_a_program_and_its_library_share_one_profile_as_in_clangs_build(tmp_path, cli):
    tools.compiled(tmp_path / "libmachine.so", "-DLIBRARY", "-shared", "-fPIC")
    (main := tmp_path / "main.c").write_text("int run(int); int main() { for (int i = 0; i < 50; i++) run(9); }")
    tools.compiled(tmp_path / "app", f"-L{tmp_path}", "-lmachine", "-Wl,-rpath,$ORIGIN", source=main)
    script = """
        mkdir counting fast
        for file in app *.so; do hotfold-bolt $file -instrument -instrumentation-file=prof -o counting/$file; done
        counting/app > expected
        hotfold-merge-fdata prof -o merged
        for file in app *.so; do hotfold-bolt $file -data merged -o fast/$file; done
        fast/app | cmp - expected"""
    report = tools.run("bash", "-ec", script, cwd=tmp_path).stdout
    assert report.count("of which 1 fit") == 2 and "another build" not in report
    assert "main" in tools.moved_functions(tmp_path / "fast/app")
    assert tools.entries(tmp_path / "merged", tmp_path / "libmachine.so")["execute"] == 450
    assert "was not merged" in cli("profile", "merge", tmp_path / "prof", "-o", tmp_path / "one").stderr


@settings(max_examples=30)
@given(st.randoms(use_true_random=True))
def test_a_damaged_bundle_is_named(counts, newer, tmp_path, random):
    data = merged_file([counts, newer[1]], False, keep_builds=True).data
    (tmp_path / "damaged").write_bytes(tools.damaged(data, random))
    try:
        assert all(profile.total for profile in read_bundle(tmp_path / "damaged"))
    except hotfold.HotfoldError as error:
        assert str(tmp_path / "damaged") in str(error)


def test_counts_of_another_build_are_said_to_be_so_though_all_match(machine, counts, tmp_path, cli):
    (extra := tmp_path / "extra.c").write_text("int unused(int x) { return x * 7; }")
    later = tools.compiled(tmp_path / "later", extra, "-fno-reorder-blocks-and-partition")
    assert (
        "100.0% of its counts matched, but it is of another build"
        in cli("optimize", later, "-o", tmp_path / "fast", "--profile", counts).stdout
    )
    shown = json.loads(cli("profile", "show", counts, "--binary", later, "--json").stdout)
    assert shown["profile_is_stale"] and "older or other build" in shown["notes"][0]
    assert "older or other build" in cli("profile", "convert", counts, "--binary", later, "-o", tmp_path / "new").stderr
    for program, is_stale in ((later, True), (machine, False)):
        assert hotfold.write_report(program, counts, tmp_path / "page").profile_is_stale == is_stale
        assert ("older or other build" in (tmp_path / "page").read_text()) == is_stale


def test_fdata_shows_its_age_by_its_offsets_and_a_build_can_set_a_limit(machine, bolts_fdata, tmp_path):
    places = [line.split()[1:3] for line in bolts_fdata.read_text().splitlines() if line.startswith("1 execute ")]
    exact = "no_lbr\n" + "".join(f"1 {name} {offset} 30\n" for name, offset in places)
    (tmp_path / "exact").write_text(exact)
    (tmp_path / "older").write_text(f"{exact}1 scramble/1 1 {10 * len(places)}\n")
    assert not hotfold.show_profile(tmp_path / "exact", machine).profile_is_stale
    shown = hotfold.show_profile(tmp_path / "older", machine)
    assert shown.profile_is_stale and shown.profile_matched == 0.75
    words = "hotfold-bolt", machine, "-data", tmp_path / "older", "-o", tmp_path / "fast"
    assert "25.0% of the counts" in tools.run(*words, "-stale-threshold=20", status=1).stderr
    assert not (tmp_path / "fast").exists()
    assert "another build" in tools.run(*words, "-stale-threshold=25").stdout
