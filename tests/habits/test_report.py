"""The page of `hotfold report`, in a real browser."""

import json

import pytest
from browser import open_page, overflow
from fit import tools
from selenium.webdriver.common.by import By

from hotfold.binary.summary.concentration import Concentration
from hotfold.binary.summary.page_data import PageData
from hotfold.binary.summary.results import Optimized
from hotfold.report.binary_page import binary_page

HOSTILE = {
    "checksum": "</script><script>document.title='hacked'</script>",
    "depth": '<img src=x onerror="document.title=`hacked`"><!--',
    "scramble": "/*DATA*/\u2028\x1b[31m&amp;\udcff",
    "twice": "_ZN5steps5twiceEj",
    "stubborn": "<b>stubborn</b>",
}
# A function that reads its own address is declined.
STUBBORN = """
__attribute__((constructor)) void *stubborn(void) {
    void *here;
    __asm__ volatile("lea 0(%%rip), %0" : "=r"(here));
    return here;
}
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory, cli):
    folder = tmp_path_factory.mktemp("report")
    (folder / "more.c").write_text(STUBBORN)
    program = tools.compiled(folder / "<i>machine", folder / "more.c")
    renames = [word for old, new in HOSTILE.items() for word in ("--redefine-sym", f"{old}={new}")]
    tools.run("objcopy", *renames, program)
    profile = tools.recorded(program)
    result = json.loads(cli("report", program, "--profile", profile, "-o", folder / "report.html", "--json").stdout)
    assert result == json.loads(cli("optimize", program, "--profile", profile, "-o", folder / "out", "--json").stdout)
    with open_page(folder / "report.html") as page:
        yield page, result


def table(page, name):
    script = "return [...arguments[0].tBodies[0].rows].map(row => [...row.cells].map(cell => cell.textContent))"
    return page.execute_script(script, page.find_element(By.ID, name))


def test_it_says_where_execution_goes(report):
    page, result = report
    rows = table(page, "functions")
    shares = [float(row[0].rstrip("%")) for row in rows]
    assert len(rows) == result["functions_rewritten"]
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(100, abs=0.5)
    assert next(row[1] for row in rows if row[-1] == "execute") == "100,000"


def test_it_concludes_that_a_small_program_fits_the_cache(report):
    page, _ = report
    conclusion = page.find_element(By.CSS_SELECTOR, "#conclusions li").text
    assert conclusion.startswith("<i>machine runs ") and "already fits the instruction cache" in conclusion


def test_it_fits_a_narrow_window(report):
    assert overflow(report[0], 320) == 0


def test_names_are_only_text(report):
    page, _ = report
    names = {row[-1] for row in table(page, "functions")}
    assert {HOSTILE["checksum"], HOSTILE["depth"], "steps::twice(unsigned int)"} <= names
    assert r"/*DATA*/\u2028\x1b[31m&amp;\udcff" in names
    assert page.title.endswith("<i>machine")
    assert (
        not page.find_elements(By.CSS_SELECTOR, "img, i, td b") and len(page.find_elements(By.TAG_NAME, "script")) == 2
    )


def test_it_names_what_was_declined_and_why(report):
    page, result = report
    assert table(page, "declined") == [
        [each["name"], hex(each["address"]), each["reason"]] for each in result["declined"]
    ]
    assert [HOSTILE["stubborn"], "it reads the program counter"] in [row[::2] for row in table(page, "declined")]


def test_both_heat_maps_are_drawn(report):
    script = """const canvas = arguments[0];
        const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
        return pixels.filter((red, at) => at % 4 == 0 && red > pixels[at + 2] + 20).length"""
    assert all(report[0].execute_script(script, each) > 10 for each in report[0].find_elements(By.TAG_NAME, "canvas"))


def test_choosing_a_function_shows_its_blocks_and_what_was_done(report):
    page, _ = report
    page.find_element(By.XPATH, "//table[@id='functions']//td[.='run']").click()
    assert page.find_element(By.ID, "name").text.startswith("run at 0x")
    assert "calls inlined" in page.find_element(By.ID, "changes").text
    blocks = table(page, "blocks")
    assert any(runs == "100,000" and place == "hot" for _, _, runs, place, _ in blocks)
    assert any(note.startswith("inlined from /*DATA*/") for *_, note in blocks)
    page.find_element(By.ID, "search").send_keys("</SCRIPT")
    assert [row[-1] for row in table(page, "functions")] == [HOSTILE["checksum"]]
    assert any(runs == "0" and place == "cold" for _, _, runs, place, _ in table(page, "blocks"))
    page.refresh()


def test_it_shows_the_instructions_before_and_after(report):
    page, _ = report
    page.find_element(By.XPATH, "//table[@id='functions']//td[.='run']").click()
    before, after = (
        page.find_element(By.ID, f"code-{each}").get_attribute("textContent") for each in ("before", "after")
    )
    assert "call" in before and "100,000" in after and before != after
    page.refresh()


def test_a_profile_that_fits_badly_gives_no_conclusion():
    def page(matched):
        result = Optimized(1, 0, 0, 0, 0, [], matched, 1.0, 100, 50, {}, 1, 1, [])
        return binary_page("app", result, PageData(1, [], 16, [], []), Concentration({"loop": 1.0}, 64))

    assert "in one function, loop" in page(1.0) and "in one function" not in page(0.6)
