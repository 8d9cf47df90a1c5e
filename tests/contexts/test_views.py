"""`hotfold context show`, `flame` and `convert`, and the stored format."""

import gzip
import json
import random
from pathlib import Path

import pytest
import yaml
from browser import open_page
from hypothesis import given, settings
from hypothesis import strategies as st
from llvm_tools import tool
from selenium.webdriver import Keys

from hotfold import HotfoldError
from hotfold.call_paths import convert_contexts, read_call_paths, write_flame_graph
from hotfold.calltree.totals import read_contexts

VERSION_1 = gzip.decompress((Path(__file__).with_name("samples") / "version-1.contexts.gz").read_bytes())
LLVM_YAML = """\
Contexts:
  - Guid: 5
    TotalRootEntryCount: 4
    Counters: [3, 1]
    Unhandled: [{Guid: 11, Counters: [3]}]
    Callsites:
      - []
      - [{Guid: 22, Counters: [2, 0], Callsites: [[{Guid: 22, Counters: [4, 1]}]]}]
FlatProfiles: [{Guid: 44, Counters: [1]}]
"""


@pytest.fixture
def stored(tmp_path):
    (tmp_path / "old.contexts").write_bytes(VERSION_1)
    return tmp_path / "old.contexts"


def test_version_1_shows_as_a_tree_as_folded_stacks_and_as_json(cli, stored):
    tree = cli("context", "show", stored).stdout.splitlines()
    assert tree[2].split() == ["2,692,537", "2,692,537", "fib", "control.c:26", "(2,692,536", "recursive)"]
    folded = cli("context", "show", stored, "--folded").stdout.splitlines()
    assert folded[:4] == ["main 2", "main;fib 2692537", "main;twice 10", "main;twice;leaf 20"]
    report = json.loads(cli("context", "show", stored, "--json").stdout)
    assert [(row["name"], row["parent"]) for row in report["paths"][:4]] == [
        ("main", None),
        ("fib", 0),
        ("twice", 0),
        ("leaf", 2),
    ]
    assert report["calls"] == sum(int(line.split()[1]) for line in folded)


def test_llvm_accepts_our_yaml_and_we_read_its_own(cli, stored, tmp_path):
    cli("context", "convert", stored, "-o", tmp_path / "ours.yaml")
    tool("llvm-ctxprof-util", "fromYAML", f"--input={tmp_path / 'ours.yaml'}", f"--output={tmp_path / 'binary'}")
    tool("llvm-ctxprof-util", "toYAML", f"--input={tmp_path / 'binary'}", f"--output={tmp_path / 'theirs.yaml'}")
    ours, theirs = (yaml.safe_load((tmp_path / name).read_text()) for name in ("ours.yaml", "theirs.yaml"))
    assert theirs == ours
    assert read_call_paths(tmp_path / "theirs.yaml").calls == read_call_paths(stored).calls
    assert "llvm-ctxprof-util toYAML" in cli("context", "show", tmp_path / "binary", status=1).stderr


def test_llvms_yaml_keeps_everything_and_a_program_can_add_to_it(shop, cli, built_once):
    source = shop.write("llvm.yaml", LLVM_YAML)
    cli("context", "convert", source, "-o", shop.profile)
    imported = {"5": 3, "5;22": 2, "5;22;22": 4, "5;[unhandled];11": 3, "[flat];44": 1}
    assert shop.folded() == imported
    cli("context", "convert", shop.profile, "-o", shop.folder / "again.YML")
    assert yaml.safe_load((shop.folder / "again.YML").read_text()) == yaml.safe_load(LLVM_YAML)
    with pytest.raises(HotfoldError, match="holds no counts from a program"):
        read_contexts(shop.profile)
    shop.run(built_once("control.c", "-O2", "-w"), "fib")
    assert shop.folded() == {**imported, "main": 1, "main;fib": 2_692_537}


NUMBERS = st.integers(0, 2**64 - 1)
LEAVES = st.fixed_dictionaries({"Guid": NUMBERS, "Counters": st.lists(NUMBERS, min_size=1, max_size=3)})


def sorted_by_guid(nodes, **size):
    return st.lists(nodes, unique_by=lambda node: node["Guid"], max_size=3, **size).map(
        lambda found: sorted(found, key=lambda node: node["Guid"])
    )


def with_calls(callees):
    sites = st.builds(
        lambda first, last: [*first, last],
        st.lists(sorted_by_guid(callees), max_size=2),
        sorted_by_guid(callees, min_size=1),
    )
    return st.builds(lambda node, its_sites: {**node, "Callsites": its_sites}, LEAVES, sites)


ROOTS = st.builds(
    lambda node, n: {**node, "TotalRootEntryCount": n}, st.recursive(LEAVES, with_calls, max_leaves=8), NUMBERS
)


@settings(max_examples=50)
@given(sorted_by_guid(ROOTS))
def test_any_tree_survives_the_round_trip(tmp_path, roots):
    (tmp_path / "in.yaml").write_text(json.dumps({"Contexts": roots}))
    convert_contexts(tmp_path / "in.yaml", tmp_path / "ours")
    convert_contexts(tmp_path / "ours", tmp_path / "out.yaml")
    assert yaml.safe_load((tmp_path / "out.yaml").read_text()) == {"Contexts": roots}


def chain(depth):
    node = "{Guid: 1, Counters: [1], Callsites: [["
    return f"Contexts: [{{TotalRootEntryCount: 1, {(node * depth)[1:]}{']]}' * depth}]"


def test_deep_tree_needs_no_deep_stack(shop):
    convert_contexts(shop.write("deep.yaml", chain(500)), shop.folder / "out.yaml")
    assert write_flame_graph(shop.folder / "out.yaml", shop.folder / "deep.html").calls == 500


def test_calls_may_nest_up_to_the_limit(shop):
    assert read_call_paths(shop.write("deep.yaml", chain(2000))).calls == 2000


def test_bytes_that_are_not_text_are_refused(tmp_path):
    (tmp_path / "bad.yaml").write_bytes(b"Contexts: \xff\x00")
    with pytest.raises(HotfoldError, match=r"bad\.yaml: it is not text"):
        read_call_paths(tmp_path / "bad.yaml")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "bad.yaml:1: the file is empty"),
        (LLVM_YAML.replace("[3, 1]", "[3, -1]"), "bad.yaml:4: expected a decimal number"),
        (LLVM_YAML.replace("    TotalRootEntryCount: 4\n", ""), "bad.yaml:2: TotalRootEntryCount is missing"),
        (LLVM_YAML.replace("Unhandled", "unhandled"), "bad.yaml:5: the key 'unhandled'"),
        (LLVM_YAML + "Contexts: []", "bad.yaml:10: this key is repeated"),
        (LLVM_YAML[:-4], r"bad.yaml:\d+: did not find"),
        (chain(2002), "deeper than the limit"),
        ("Contexts: &a []\nFlatProfiles: *a", "bad.yaml:2: LLVM's YAML has no aliases"),
        ("Contexts: []\n---\nContexts: []", "bad.yaml:3: a second document starts"),
    ],
    ids=range(9),
)
def test_bad_yaml_is_refused_with_its_line(shop, text, complaint):
    with pytest.raises(HotfoldError, match=complaint):
        read_call_paths(shop.write("bad.yaml", text))


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (VERSION_1[:5000], "cut short"),
        (VERSION_1[:12], "cut short"),
        (VERSION_1[:8] + b"\2" + VERSION_1[9:], "version 2"),
    ],
    ids=["half", "header", "newer"],
)
def test_short_or_newer_profile_is_refused(stored, data, complaint):
    stored.write_bytes(data)
    with pytest.raises(HotfoldError, match=complaint):
        read_call_paths(stored)


def test_damage_anywhere_gives_an_answer_or_a_refusal(stored, tmp_path):
    rng, refusals = random.Random(0), 0
    used = [place for place, byte in enumerate(VERSION_1) if byte]
    for _ in range(400):
        damaged = bytearray(VERSION_1)
        damaged[rng.choice(used) ^ rng.randrange(4)] ^= 1 << rng.randrange(8)
        stored.write_bytes(damaged)
        try:
            read_call_paths(stored), read_contexts(stored), convert_contexts(stored, tmp_path / "out.yaml")
        except HotfoldError as error:
            assert "old.contexts" in str(error)
            refusals += 1
    assert refusals > 100


HOSTILE = "</script><img src=x onerror=document.title='run'>/*DATA*/<!--&amp;"


def test_flame_graph_zooms_searches_and_keeps_hostile_names_as_text(shop, cli):
    source = f"""
        static void hostile(void) __asm__("{HOSTILE}");
        static void broken(void) __asm__("a;b\\033c");
        static void hostile(void) {{}}
        static void broken(void) {{}}
        static void needle(void) {{}}
        static void leaf(void) {{}}
        static void wide(void) {{ for (int i = 0; i < 6000; i++) leaf(); }}
        static void narrow(void) {{ needle(); for (int i = 0; i < 2000; i++) hostile(); }}
        int main(void) {{ wide(), narrow(), broken(); }}
    """
    shop.run(shop.build(shop.write("<b>.c", source)))
    assert shop.folded()["main;a:b\\x1bc"] == 1
    cli("context", "flame", shop.profile, "-o", shop.folder / "flame.html")
    with open_page(shop.folder / "flame.html") as page:

        def frames():
            return {frame.get_attribute("textContent"): frame for frame in page.find_elements("class name", "frame")}

        full = frames()["all"].rect["width"]
        assert frames()["wide"].rect["width"] == pytest.approx(0.75 * full, abs=2)
        assert "<b>.c:4" in frames()[HOSTILE].get_attribute("title")
        assert (page.title, page.find_elements("css selector", "img, b")) == ("Calling contexts: run.contexts", [])
        frames()["narrow"].click()
        assert frames()["narrow"].rect["width"] == full and "wide" not in frames()
        page.find_element("id", "reset").click()
        assert "wide" in frames() and "needle" not in frames()
        page.find_element("id", "search").send_keys("NEEDLE", Keys.ENTER)
        assert page.find_element("id", "found").text.startswith("1 path, 1 calls")
        assert [frame.text for frame in page.find_elements("class name", "match")] == ["needle"]
