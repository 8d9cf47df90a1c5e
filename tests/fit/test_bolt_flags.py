"""BOLT's flags and `@FILE` arguments, against what its own tools list and read."""

import re

import pytest
from fit import tools
from hypothesis import given
from hypothesis import strategies as st

import hotfold
from hotfold.cli.bolt_flags import BOLT, MERGE
from hotfold.cli.llvm_options import UsageError
from hotfold.cli.response_files import expanded, words_of

REFUSED = """insert-retpolines remove-symtab keep-nops pad-funcs pad-funcs-before trap-avx512 break-funcs stoke
    custom-allocation-vma generate-function-order generate-link-sections dwarf-output-path dump-cg asm-dump data2 pid
    itrace spe"""


def unknown_to(tool, words, **options):
    result = tools.run(tool, *words, status=1, **options)
    return re.findall(r"Unknown command line argument '(.*?)'\.  Try", result.stderr, re.DOTALL)


@pytest.mark.parametrize(("tool", "least"), [("llvm-bolt-22", 280), ("perf2bolt-22", 25), ("merge-fdata-22", 10)])
def test_every_listed_flag_is_taken_as_bolt_takes_it_or_refused_with_a_reason(tool, least):
    flags = MERGE if "merge" in tool else BOLT
    names = set(re.findall(r"^  --?([\w-]+)", tools.run(tool, "--help-hidden").stdout, re.MULTILINE))
    assert len(names) > least
    names -= {"h", "help", "help-hidden", "help-list", "help-list-hidden", "version"}
    # A flag that needs a value swallows the next word, and the tool complains of the others.
    left_over = unknown_to(tool, [word for name in names for word in (f"-{name}", f"--zz-{name}")])
    refused = set()
    for name in names:
        try:
            _, paths = flags.parse([f"--{name}", "1"])
            assert bool(paths) == (f"--zz-{name}" in left_over), name
        except UsageError as error:
            assert re.fullmatch(rf"Cannot follow -{name}: .{{20,}}", str(error))
            refused.add(name)
    assert refused == names & set(REFUSED.split())


def test_a_refused_flag_writes_nothing_and_is_harmless_when_off(machine, tmp_path):
    words = "hotfold-bolt", machine, "-o", tmp_path / "out"
    assert "adds no retpolines" in tools.run(*words, "-insert-retpolines", status=2).stderr
    assert not (tmp_path / "out").exists()
    notes = tools.run(*words, "-insert-retpolines=false", "-print-cfg", "-icp-topn", "2", "-icf=none").stderr
    assert [re.findall(r" (-[\w-]+)", line) for line in notes.splitlines()] == [
        ["-indirect-call-promotion-topn"],
        ["-print-cfg"],
    ]


def test_flags_that_forbid_a_change_are_obeyed(machine, counts, tmp_path):
    def changes(*flags):
        tools.run("hotfold-bolt", machine, "-data", counts, "-o", "/dev/null", "-log-file", tmp_path / "log", *flags)
        return re.search("Changed: (.*)", (tmp_path / "log").read_text())[1]

    assert re.search("calls inlined.*calls promoted", changes())
    assert not re.search("inlined|promoted", changes("-skip-inline=scramble", "-icp=none"))


def test_names_are_taken_literally_if_so_asked(machine, counts, tmp_path):
    words = "hotfold-bolt", machine, "-data", counts, "-o", tmp_path / "fast", "-funcs-no-regex=run,dep.*,execute"
    assert "matches dep.* of -funcs-no-regex" in tools.run(*words).stderr
    assert tools.moved_functions(tmp_path / "fast") == {"run", "execute"}


def test_quoting_is_llvms(tmp_path):
    text = r"""-za\ b '-zc d'e"f 'g"  '-z\'h\\' "-z\i" -z#j -z$k;*""" + "\t-zl\r\n\r\n'-zm\nn' -z'' -z\\\" '-zunclosed "
    (tmp_path / "flags").write_bytes(b"\xef\xbb\xbf" + text.encode())
    theirs = unknown_to("llvm-bolt-22", [f"@{tmp_path}/flags"])
    assert expanded([f"@{tmp_path}/flags"]) == theirs and len(theirs) == 11


@given(
    st.lists(st.text("ab \t\r\n\\'\"@é")), st.sampled_from("'\""), st.sampled_from([" ", "\r\n", " \\\n", " \\\r\n"])
)
def test_quoted_words_come_back(words, quote, space):
    quoted = (quote + word.replace("\\", "\\\\").replace(quote, "\\" + quote) + quote for word in words)
    assert words_of(space.join(quoted)) == words


def test_all_three_tools_read_nested_files(machine, counts, tmp_path):
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/program").write_text(f"'{machine}'\r\n")
    files = {
        "perf2bolt": f'@lists/program -p "{counts}" -o @one.fdata',
        "merge-fdata": "@one.fdata @one.fdata -o two\\ runs",
        "bolt": "@lists/program\n-data='two runs'\n-o\nfast",
    }
    for tool, text in files.items():
        (tmp_path / "lists/flags").write_text(text)
        tools.run(f"hotfold-{tool}", "@lists/flags", cwd=tmp_path)
    assert tools.entries(tmp_path / "two runs", machine)["execute"] == 200000
    assert "execute" in tools.moved_functions(tmp_path / "fast")


def test_bad_argument_files_are_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"a": b"@b", "b": b"-v=1 @./a", "wide": "-v=1".encode("utf-16"), "lost": b"@absent", "20": b"-v=1"}
    for name, data in (files | {str(level): f"@{level + 1} ".encode() * 9 for level in range(20)}).items():
        (tmp_path / name).write_bytes(data)
    messages = {"a": "./a includes itself", "wide": "save it as UTF-8", "lost": "absent does not exist"}
    for name, message in (messages | {".": "not a regular file", "0": "more than 10,000"}).items():
        with pytest.raises((UsageError, hotfold.HotfoldError), match=message):
            BOLT.parse([f"@{name}"])
