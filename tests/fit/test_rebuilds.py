"""Yesterday's profile on today's build."""

import pytest
from fit import tools
from hypothesis import given
from hypothesis import strategies as st

import hotfold
from hotfold.profile.matching import aligned

LUA = tools.SOURCE.parents[2] / "benchmarks/binary"


def stripped(path):
    tools.run("strip", path)
    return path


@pytest.mark.parametrize("before", [lambda path: path, stripped], ids=["symbols", "stripped"])
@pytest.mark.parametrize("after", [lambda path: path, stripped], ids=["symbols", "stripped"])
def test_most_counts_survive_changes_to_a_few_functions(tmp_path, before, after):
    profile = tools.recorded(before(tools.compiled(tmp_path / "old")))
    named = tools.compiled(tmp_path / "named", "-DEDITION=2")
    new = after(tools.compiled(tmp_path / "new", "-DEDITION=2"))
    assert 0.9 <= tools.check_optimized(new, profile).profile_matched < 1
    fresh = tools.recorded(named)
    assert tools.overlap(tools.edge_counts(profile, new), tools.edge_counts(fresh, new)) > 0.85
    ours, true = (tools.entries(each, new, debug_file=named) for each in (profile, fresh))
    assert all(ours[name] == true[name] for name in ("execute", "depth", "checksum", "scramble", "halve", "twice"))


def test_a_real_program_linked_anew_keeps_its_counts_and_another_is_refused(machine, counts, tmp_path):
    main, script = LUA / "mains/lua.c", tmp_path / "script.lua"
    script.write_text("local t = {} for i = 1, 20000 do t[i] = ('%d'):format(i * 7 % 999) end table.sort(t)")
    old = stripped(tools.compiled(tmp_path / "old", "-l:liblua5.4.a", "-lm", source=main))
    flags = "-O1", "-DLIBRARY", tools.SOURCE, "-Wl,--whole-archive", "-l:liblua5.4.a", "-Wl,--no-whole-archive", "-lm"
    new = stripped(tools.compiled(tmp_path / "new", *flags, source=main))
    hotfold.record(old, tmp_path / "profile", ["{}", script])
    result = hotfold.optimize(new, tmp_path / "fast", profiles=[tmp_path / "profile"])
    assert result.profile_matched > 0.99 and result.executed_covered > 0.98
    tools.run(tmp_path / "fast", script)
    for profile, program in ((tmp_path / "profile", machine), (counts, old)):
        with pytest.raises(hotfold.HotfoldError, match=r"is not of .*% of its counts fit"):
            hotfold.optimize(program, tmp_path / "wrong", profiles=[profile])
    assert not (tmp_path / "wrong").exists()


def test_a_shared_main_does_not_make_two_programs_one(tmp_path):
    loops = {"one": "x = x * 3 + i", "two": "if (x & i) x ^= i << 3; else x = (x >> 1) / (i + 1)"}
    for name, loop in loops.items():
        source = tmp_path / f"{name}.c"
        source.write_text(f"volatile int x; int main() {{ for (int i = 0; i < 9999; i++) {loop}; }}")
        tools.compiled(tmp_path / name, source=source)
    with pytest.raises(hotfold.HotfoldError, match="is not of"):
        tools.entries(tools.recorded(tmp_path / "one"), tmp_path / "two")


@given(st.lists(st.integers(0, 9)), st.lists(st.integers(0, 9)))
def test_an_alignment_keeps_the_order_and_uses_each_position_once(old, new):
    pairs = aligned(old, new)
    for side, items in enumerate((old, new)):
        positions = [pair[side] for pair in pairs]
        assert positions == sorted(set(positions) & set(range(len(items))))
    assert aligned(old, old) == [(position, position) for position in range(len(old))]
