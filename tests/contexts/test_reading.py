"""Short names, folded headers, the heaviest paths, `context diff`, and the exports."""

import gzip
import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from browser import open_page
from hypothesis import given, settings
from hypothesis import strategies as st
from rewriting import build_text, stripped, tool
from selenium.webdriver.support.select import Select

import hotfold
from hotfold import HotfoldError
from hotfold.call_paths import compare_call_paths, convert_contexts, read_call_paths, write_flame_graph
from hotfold.calltree.names import short_name
from hotfold.calltree.tree import SMALLER_PATHS, Columns, Function, Tree

SAMPLES = Path(__file__).with_name("samples")
PPROF = ["/usr/lib/go-1.19/bin/go", "tool", "pprof"]


@pytest.fixture
def sample(tmp_path):
    def unpacked(name):
        (tmp_path / name).write_bytes(gzip.decompress((SAMPLES / f"{name}.gz").read_bytes()))
        return tmp_path / name

    return unpacked


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("main", "main"),
        ("[over memory limit]", "[over memory limit]"),
        ("int twice<int>(int)", "twice"),
        ("std::vector<std::pair<int, int>>::at(unsigned long) const &", "std::vector::at"),
        ("char const* (anonymous namespace)::name[abi:cxx11](void (*)(int))", "name"),
        ("bool std::operator< <char>(A<char> const&, A<char> const&)", "std::operator<"),
        ("bool operator<<char>(A<char> const&)", "operator<"),
        ("Out& operator<<<int>(Out&, int)", "operator<<"),
        ("Out::operator<<(int)", "Out::operator<<"),
        ("Box<int>::operator->() const", "Box::operator->"),
        ("operator new[](unsigned long)", "operator new[]"),
        ("Flag::operator unsigned long() const", "Flag::operator unsigned long"),
        ("Shape::draw(int) const::'lambda'(int)::operator()(int) const", "Shape::draw::'lambda'::operator()"),
        ("auto main::$_0::operator()<int>(int) const", "main::$_0::operator()"),
        ("decltype(fp->size()) size_of<Box>(Box*)", "size_of"),
        ("work(int) (.cold)", "work"),
        ("non-virtual thunk to Shape::~Shape()", "non-virtual thunk to Shape::~Shape"),
        ("<app::Grid as core::fmt::Debug>::fmt", "app::Grid::fmt"),
        ("<app::Grid<T> as core::fmt::Debug>::fmt", "app::Grid::fmt"),
        ("<app::Grid<f64>>::step", "app::Grid::step"),
        ("app::sum::<u8>", "app::sum"),
        ("app::run::h0123456789abcdef", "app::run"),
    ],
)
def test_short_names(name, short):
    assert short_name(name) == short


@given(st.text("ab<>():, &*-operator[]"))
def test_any_name_has_a_short_one(name):
    assert len(short_name(name)) <= len(name) and bool(short_name(name)) == bool(name)


def weights(tree):
    found, paths = Counter(), {-1: ()}
    for row, (parent, function) in enumerate(zip(tree.parent.tolist(), tree.function.tolist(), strict=True)):
        paths[row] = (*paths[parent], tree.functions[function].name)
        found[paths[row]] += int(tree.own.calls[row])
    return found


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 2), st.integers(1, 9)), min_size=1), st.integers(1, 9))
def test_merging_folding_and_thinning_match_a_model(rows, most):
    parent = np.array([choice % (row + 1) - 1 for row, (choice, _, _) in enumerate(rows)])
    function, counts = np.array([row[1] for row in rows]), np.array([row[2] for row in rows], np.uint64)
    raw = Tree(list(map(Function, "abc")), parent, function, Columns(*[counts] * 4))
    tree, expected = raw.merged(), weights(raw)
    assert weights(tree) == expected and len(tree.parent) == len(expected)

    folded = Counter()
    for path, count in expected.items():
        folded[(path[0], *(name for name in path[1:] if name != "a"))] += count
    assert weights(tree.folded(tree.function == 0)) == folded

    shown = tree.heaviest("calls", most)
    assert shown.sum() == min(most, len(expected))
    assert tree.total_calls[shown].min() >= tree.total_calls[~shown].max(initial=0)
    kept, thinned = {path for path, is_shown in zip(weights(tree), shown, strict=True) if is_shown}, Counter()
    for path, count in expected.items():
        depth = sum(path[: length + 1] in kept for length in range(len(path)))
        thinned[path if path in kept else (*path[:depth], SMALLER_PATHS)] += count
    assert weights(tree.thinned(shown)) == thinned


def test_standard_library_is_folded_unless_asked_for(shop, cli):
    source = """
        #include <algorithm>
        static bool before(int a, int b) { return a > b; }
        template <typename T> void order(T *numbers) { std::stable_sort(numbers, numbers + 40, before); }
        int main() { int some[40] = {1, 2}; long more[40] = {3}; order(some), order(more); }
    """
    shop.run(shop.build(shop.write("sort.cpp", source)))
    rows = [line.split() for line in cli("context", "show", shop.profile).stdout.splitlines()[1:]]
    assert [(row[0], row[2]) for row in rows[:2]] == [("1", "main"), ("2", "order")]
    assert [row[2] for row in rows[2:]] == ["before"] and int(rows[2][0]) == shop.entries("before(int, int)")
    assert rows[0][1] == f"{read_call_paths(shop.profile).calls:,}"
    *shown, last = cli("context", "show", shop.profile, "--system").stdout.splitlines()
    assert len(shown) == 51 and " std::stable_sort  " in shown[3] and last.startswith("Paths left out: ")
    everything = cli("context", "show", shop.profile, "--all").stdout
    assert everything.count("\n") == 1 + len(shop.folded()) and "void order<long>(long*)" in everything


def test_weights_depths_and_shares(cli, sample):
    recording = sample("version-1.paths")

    def folded(*options):
        return cli("context", "show", recording, "--folded", *options).stdout.splitlines()

    assert folded("--min-share", "0.01") == ["main 14", "main;fib 2692537"]
    assert folded("--weight", "instructions", "--depth", "1") == ["main 45773315"]
    report = json.loads(cli("context", "show", recording, "--json").stdout)
    assert sum(row["instructions"] for row in report["paths"]) == report["instructions"] == 45_773_315
    with pytest.raises(HotfoldError, match="counts no instructions"):
        read_call_paths(sample("version-1.contexts"), weight="instructions")


BUILD = """
    static volatile int sink;
    void added(void) { sink = 7; }
    void step(void) { sink++; }
    void parse(void) { for (int i = 0; i < 100; i++) step(); }
    void print(void) { for (int i = 0; i < ROUNDS; i++) EXTRA step(); }
    int main(void) { parse(), print(); return 0; }
"""


@pytest.mark.parametrize("is_stripped", [False, True])
def test_diff_names_what_grew_across_a_rebuild(tmp_path, cli, is_stripped):
    old = BUILD.replace("void added(void) { sink = 7; }", "")
    for name, source, options in (
        ("old", old, "-DROUNDS=100 -DEXTRA="),
        ("new", BUILD, "-DROUNDS=200 -DEXTRA=sink--,"),
    ):
        program = build_text(tmp_path / name, source, f"gcc -O0 {options}")
        hotfold.record_call_paths(stripped(program) if is_stripped else program, tmp_path / f"{name}.paths", ["{}"])
    old, new = tmp_path / "old.paths", tmp_path / "new.paths"
    growth = compare_call_paths(old, new)
    assert [len(change.path) for change in growth.grown] == [2, 3] and growth.shrunk == []
    assert growth.grown[1].new == 2 * growth.grown[1].old and growth.grown[0].old > 0
    assert sum(change.new - change.old for change in growth.grown) == growth.new - growth.old
    if not is_stripped:
        failed = cli("context", "diff", old, new, "--max-growth", "1.05", status=1)
        assert "main;print;step\n" in failed.stdout and "5.00% is allowed" in failed.stderr
        cli("context", "diff", old, new, "--max-growth", f"{growth.ratio - 0.99}")
        assert json.loads(cli("context", "diff", old, old, "--max-growth", "1", "--json").stdout)["grown"] == []


@pytest.mark.parametrize("name", ["version-1.paths", "version-1.contexts"])
def test_exports_open_in_the_real_tools(sample, tmp_path, name):
    paths = read_call_paths(profile := sample(name))
    own, total = Counter(), Counter()
    for _, path in paths.walk():
        own[path.name] += path.own_of(paths.weight)
        total[path.name] += path.total_of(paths.weight)
    for output in ("callgrind.out.1", "out.pb.gz", "out.speedscope.json"):
        assert convert_contexts(profile, tmp_path / output) == []

    for inclusive, expected in (("no", own), ("yes", total)):
        options = [f"--inclusive={inclusive}", "--threshold=100", "--auto=no", "--show-percs=no"]
        event = "Ir" if paths.instructions else "Calls"
        text = tool("callgrind_annotate", *options, f"--show={event}", tmp_path / "callgrind.out.1")
        rows = re.findall(r"^ *([\d,]+) +\S+:(.+)$", text, re.MULTILINE)
        assert +Counter({function: int(count.replace(",", "")) for count, function in rows}) == +expected

    text = tool(*PPROF, "-top", "-nodefraction=0", tmp_path / "out.pb.gz")
    rows = re.findall(r"^ *(\d+) +\S+% +\S+% +(\d+) +\S+% +(.+)$", text, re.MULTILINE)
    assert {function: (int(flat), int(cumulative)) for flat, cumulative, function in rows} == {
        function: (own[function], total[function]) for function in total
    }

    page = json.loads((tmp_path / "out.speedscope.json").read_text())
    first, frames, found = page["profiles"][0], page["shared"]["frames"], Counter()
    for stack, weight in zip(first["samples"], first["weights"], strict=True):
        found[frames[stack[-1]]["name"]] += weight
    assert found == +own and first["endValue"] == own.total()


def test_recording_is_no_yaml(sample, tmp_path):
    with pytest.raises(HotfoldError, match=r"name the output callgrind\.out"):
        convert_contexts(sample("version-1.paths"), tmp_path / "out.yaml")


def test_flame_graph_is_weighted_by_instructions_and_has_a_view_by_callee(tmp_path):
    source = """
        static volatile int sink;
        void shared(int rounds) { while (rounds--) sink++; }
        void often(void) { for (int i = 0; i < 10; i++) shared(3000); }
        void once(void) { shared(90000); }
        int main(void) { often(), once(); return 0; }
    """
    hotfold.record_call_paths(build_text(tmp_path / "app", source, "gcc -O0"), tmp_path / "app.paths", ["{}"])
    write_flame_graph(tmp_path / "app.paths", tmp_path / "flame.html")
    with open_page(tmp_path / "flame.html") as page:

        def frames():
            return {frame.get_attribute("textContent"): frame for frame in page.find_elements("class name", "frame")}

        full = frames()["all"].rect["width"]
        assert frames()["once"].rect["width"] == pytest.approx(0.75 * full, abs=2)
        assert "Width is instructions" in page.find_element("id", "summary").text
        Select(page.find_element("id", "view")).select_by_value("callees")
        assert frames()["shared"].rect["width"] == pytest.approx(full, abs=2)
        assert frames()["shared"].rect["y"] < frames()["often"].rect["y"] < frames()["main"].rect["y"]
        assert frames()["often"].rect["width"] == pytest.approx(0.25 * full, abs=2)
        frames()["often"].click()
        assert frames()["often"].rect["width"] == full and "once" not in frames()
        page.find_element("id", "search").send_keys("shared")
        assert re.match(r"1 function, [\d,]+ instructions \(100.0 %\)", page.find_element("id", "found").text)
