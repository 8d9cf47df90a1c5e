"""`hotfold cc --use`."""

import os
import re
import shutil
from pathlib import Path

import pytest
from generated_ir import generate, seeds

SOURCE = Path(__file__).with_name("programs") / "feedback.c"
UNOPTIMIZED_IR = ("-O2", "-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-o", "-")


@pytest.fixture
def trained(shop, built_once):
    shop.output = shop.run(built_once("feedback.c", "-O2")).stdout
    return shop


def profile_data(text, function):
    """The `!prof` nodes of a function, in order, as lists of numbers."""
    nodes = dict(re.findall(r"^(!\d+) = (.*)", text, re.MULTILINE))
    body = re.search(rf"^define .* @{function}\(.*\n(?:.*\n)*?}}", text, re.MULTILINE)[0]
    return [[int(n) for n in re.findall(r"i\d\d (-?\d+)", nodes[name])] for name in re.findall(r"!prof (!\d+)", body)]


def test_profile_becomes_counts_weights_targets_and_a_summary(trained, cli):
    result = cli("cc", "--use", trained.profile, SOURCE, *UNOPTIMIZED_IR)
    entries, branch, switch, (kind, calls, _, often, _, seldom) = profile_data(result.stdout, "branchy")
    assert (entries, branch, switch) == ([1000], [100, 900], [250, 250, 250, 250])
    assert (kind, calls, often, seldom) == (0, 1000, 990, 10)
    assert profile_data(result.stdout, "pick") == [[1000], [800, 200]]
    assert profile_data(result.stdout, "main") == [[1], [1000, 1]]
    assert profile_data(result.stdout, "cold_site") == [[0]]
    assert '!"ProfileSummary"' in result.stdout and '!{!"MaxFunctionCount", i64 1000}' in result.stdout
    assert result.stderr == ""


def test_moved_source_keeps_its_counts_gets_a_direct_call_and_computes_the_same(trained, cli):
    moved = shutil.copy(SOURCE, trained.folder)
    text = cli("cc", "--use", trained.profile, moved, "-O3", "-g", "-S", "-emit-llvm", "-o", "-").stdout
    assert re.search(r"call .*@often\(", text)
    cli("cc", f"--use={trained.profile}", moved, "-O2", "-o", trained.folder / "fast")
    assert trained.run("./fast").stdout == trained.output


def test_hot_site_gets_a_larger_budget_and_cold_site_none(trained, cli):
    remarks = cli("cc", "--use", trained.profile, SOURCE, *UNOPTIMIZED_IR, "-Rpass=split", "-Rpass-missed=split").stderr
    found = re.findall(r"feedback.c:(\d+): (\w+): .* \[callsite-splitting (\w+)\]", remarks)
    assert found == [("23", "hot_site", "Split"), ("28", "cold_site", "Cold")]


def test_cheap_tests_are_merged_before_weights_would_keep_them_apart(shop, cli):
    source = """
        struct Value { long kind; void *object; };
        extern "C" void abort();
        extern "C" void check(Value &value) { if (value.kind == 1 && !value.object) abort(); }
        int main() { Value value = {}; check(value); }
    """
    path = shop.write("check.cpp", source)
    shop.run(shop.build(path, "-O2"))
    assert re.search(r"select i1 .*!prof", cli("c++", "--use", shop.profile, path, *UNOPTIMIZED_IR).stdout)


def test_changed_function_loses_its_counts_with_a_remark(trained, cli):
    changed = trained.write("feedback.c", "\n\n" + SOURCE.read_text().replace("x % 10 == 0", "x % 10 != 0"))
    result = cli("cc", "--use", trained.profile, changed, *UNOPTIMIZED_IR)
    assert re.fullmatch(r"hotfold: .*feedback.c:11: branchy: changed .*\n", result.stderr)
    assert profile_data(result.stdout, "branchy") == []
    assert profile_data(result.stdout, "pick") == [[1000], [800, 200]]


def test_file_that_the_profile_does_not_know_is_reported(trained, cli):
    other = trained.write("other.c", "int unrelated(void) { return 1; }")
    assert "knows no function" in cli("cc", "--use", trained.profile, other, *UNOPTIMIZED_IR).stderr


@pytest.mark.parametrize(("contents", "complaint"), [(None, "Cannot read"), ("", "not a context profile")])
def test_unusable_profile_is_an_error(shop, cli, contents, complaint):
    if contents is not None:
        shop.profile.write_text(contents)
    assert complaint in cli("cc", "--use", shop.profile, SOURCE, "-o", shop.folder / "app", status=1).stderr
    assert not (shop.folder / "app").exists()


@pytest.mark.parametrize("seed", seeds(2))
def test_generated_program_computes_the_same_plain_counted_and_optimized(shop, cli, seed):
    source = shop.write("generated.ll", generate(seed))
    shop.run("clang-22", source, "-o", "plain")
    expected = shop.run("./plain").stdout
    assert shop.run(shop.build(source, "-O1")).stdout == expected
    remarks = cli("cc", "--use", shop.profile, source, "-O1", "-Rpass=profile|split", "-o", shop.folder / "fast").stderr
    assert remarks.count("Matched") == 43 and "Split" in remarks
    assert shop.run("./fast").stdout == expected


def test_main_of_another_program_is_unknown_and_not_changed(trained, cli):
    other = trained.write("other.c", "int main(void) { return 1; }")
    remarks = cli("cc", "--use", trained.profile, other, *UNOPTIMIZED_IR).stderr
    assert "knows no function" in remarks and "changed" not in remarks


CALLERS = SOURCE.with_name("callers.cpp")


@pytest.mark.parametrize("library", ["libLLVM.so.22.1", pytest.param("libLLVM.so.19.1", marks=pytest.mark.long)])
def test_callee_that_differs_by_caller_is_copied_with_that_paths_counts(shop, cli, library):
    options = {"env": {**os.environ, "HOTFOLD_LIBLLVM": library}}
    source = [CALLERS, "-DATTRIBUTES=", "-DBODY=", "-O2", "-g"]
    cli("c++", "--contexts", *source, "-o", shop.folder / "app", **options)
    shop.run("./app")
    result = cli("c++", "--use", shop.profile, *source, *UNOPTIMIZED_IR, "-Rpass=profile", **options)
    text, scan, wrapper = result.stdout, "_ZL4scan4WidePFvlE", "_ZL7wrapperlPFvlE"
    assert sorted(re.findall(r"(\S+): copied for (\S+),", result.stderr)) == [
        (scan, f"{wrapper}.context.1"),
        (wrapper, "_Z4oddsl"),
    ]
    assert profile_data(text, f"{scan}.context.1")[:2] == [[1001], [1001, 0]]
    assert profile_data(text, scan)[:2] == [[4001], [1001, 3000]]
    for caller, callee in (
        ("_Z4oddsl", f"{wrapper}.context.1"),
        (f"{wrapper}.context.1", f"{scan}.context.1"),
        (wrapper, scan),
    ):
        assert f"@{callee}(" in re.search(rf"^define .* @{caller}\(.*\n((?:.*\n)*?)}}", text, re.MULTILINE)[1]
    assert "alwaysinline" in text
    cli("c++", "--use", shop.profile, *source, "-o", shop.folder / "fast", **options)
    for arguments in ([], ["throw"]):
        assert shop.run("./fast", *arguments).stdout == shop.run("./app", *arguments).stdout


@pytest.mark.parametrize("definitions", ["-DATTRIBUTES=[[gnu::noinline]] -DBODY=", '-DATTRIBUTES= -DBODY=asm("")'])
def test_callee_that_must_stay_one_is_not_copied(shop, cli, definitions):
    shop.run(shop.build(CALLERS, "-O2", *definitions.split()))
    remarks = cli("c++", "--use", shop.profile, CALLERS, *definitions.split(), *UNOPTIMIZED_IR, "-Rpass=profile").stderr
    assert "Matched" in remarks and "copied" not in remarks
