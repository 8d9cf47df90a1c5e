"""An application's `report.html`, in a real browser."""

import os
import subprocess
from fnmatch import fnmatchcase

import pytest
from browser import open_page, overflow
from report.manifests import manifest, optimized, refused, ripgrep, unchosen
from selenium.webdriver.common.by import By

from hotfold.report.application_page import render
from hotfold.report.conclusions import sentences

HOSTILE = "<img src=x onerror=alert(1)></title><!--  &amp;/*STYLE*/[\udcff\x1b"
SHOWN = r"<img src=x onerror=alert(1)></title><!--  &amp;/*STYLE*/[\udcff\x1b"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    (blank := tmp_path_factory.mktemp("page") / "blank.html").write_text("")
    with open_page(blank) as driver:
        yield driver


@pytest.fixture
def show(browser, tmp_path):
    def load(application, folder="fast"):
        (tmp_path / "report.html").write_bytes(render(application, folder).encode())
        browser.get((tmp_path / "report.html").as_uri())
        return browser

    yield load
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def texts(page, selector):
    """Of those that can be seen."""
    script = (
        "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.innerText)"
    )
    return [text.strip() for text in page.execute_script(script, selector)]


def open_all(page):
    page.execute_script("document.querySelectorAll('details').forEach(each => each.open = true)")


def commands(page):
    """As the shell splits them."""
    lines = (f"printf '%s\\0' {line}" for line in texts(page, "#next pre"))
    return [os.fsdecode(subprocess.check_output(["bash", "-c", line])).split("\0")[:-1] for line in lines]


def hostile():
    figures = {"busiest": {HOSTILE: 0.8}, "declined": {HOSTILE: 2}, "notes": [HOSTILE]}
    files = optimized(f"/{HOSTILE}a", 0.5, **figures), refused(f"/{HOSTILE}b", 0.3, HOSTILE)
    fields = {"program": HOSTILE, "compared": [f"file {HOSTILE}"], "varying": [f"file 2{HOSTILE}"]}
    return manifest(*files, unchosen(f"/{HOSTILE}c", 0.2), **fields)


def crowd():
    files = [optimized(f"/lib/{'long' * 60}{n}.so", 0.02, busiest={"f" * 900: 0.5}) for n in range(20)]
    return manifest(*files, *(unchosen(f"/bin/{n}", 0.4 / 280) for n in range(280)), kernel=0.1, generated=0.1)


def test_it_opens_with_the_conclusions_and_where_the_time_goes(show):
    page = show(ripgrep())
    assert texts(page, "#conclusions li") == sentences(ripgrep())
    assert texts(page, "#places .place") == ["/usr/bin/rg", "The kernel", "/lib/libc.so.6", "/lib/ld.so"]
    assert texts(page, "#places > tbody > tr > td:first-child") == ["60.0%", "34.0%", "5.0%", "1.0%"]
    assert (
        texts(page, "#places summary")[0] == "Optimized: 1,200 functions moved, which ran 100.0% of its instructions."
    )
    assert "Skipped, as too little time is spent in it." in texts(page, "#places p")
    whole, *parts = (each.rect["width"] for each in page.find_elements(By.CSS_SELECTOR, "#whole, #whole span"))
    assert [part / whole for part in parts] == pytest.approx([0.65, 0.01, 0.34], abs=0.005)


def test_a_click_shows_a_files_counts(show):
    page = show(ripgrep())
    assert texts(page, "#places details td") == []
    page.find_element(By.CSS_SELECTOR, "#places summary").click()
    assert texts(page, "#places details td") == ["70.0%", "search", "10.0%", "next"]
    estimate = "100,000,000 taken branches become 60,000,000. That is an estimate from the counts, not a timing."
    assert estimate in texts(page, "#places li")


def test_the_bounds_follow_amdahls_law(show):
    page = show(manifest(optimized("/a", 0.5), refused("/b", 0.2), unchosen("/c", 0.05), kernel=0.25))
    assert [row.split("\t") for row in texts(page, "#bounds tbody tr")] == [
        ["Optimized files", "50.0%", "2.0"],
        ["Files not chosen", "5.0%", "1.06"],
        ["Files that could not be optimized", "20.0%", "1.25"],
        ["All files together", "75.0%", "4.0"],
    ]
    assert "at most 25.0% more" in texts(page, "#left")[0]
    assert "bounds, not timings" in texts(page, "body")[0]


def test_one_file_with_all_the_time_has_no_bound_and_no_rest(show):
    page = show(manifest(optimized("/a", 1.0)))
    assert texts(page, "#bounds tbody tr") == ["Optimized files\t100.0%\tno bound"]
    assert texts(page, "#rest, #left") == []


def test_of_300_files_the_busiest_show_and_all_can_be_reached(show):
    page = show(crowd())
    assert len(texts(page, ".place")) == 12 and texts(page, ".place")[:2] == ["The kernel", "Generated code"]
    assert texts(page, "#rest > summary") == ["290 more files, with 60.0% of the time; 10 optimized"]
    assert texts(page, "#next pre")[-1] == "hotfold app optimize -o fast --include '*' -- COMMAND"
    page.find_element(By.CSS_SELECTOR, "#rest > summary").click()
    assert sorted(texts(page, ".place code")) == sorted(entry.path for entry in crowd().files)


@pytest.mark.parametrize("files", [[], [refused("/bin/go", 0.7)]])
def test_with_nothing_optimized_nothing_is_claimed_or_offered_for_use(show, files):
    page = show(manifest(*files, kernel=0.3))
    assert texts(page, "#check") == ["Nothing, since no file was optimized."]
    assert texts(page, "#next pre") == ["hotfold app survey -- COMMAND"]
    assert ("Skipped, as it is a Go program." in texts(page, "#places p")) == bool(files)


def test_it_says_what_was_compared(show):
    page = show(ripgrep())
    assert texts(page, "#check li") == ["exit status", "standard output"] and not texts(page, ".warning")


def test_it_says_plainly_when_only_the_status_was_compared(show):
    page = show(manifest(optimized("/a", 1.0), compared=["exit status"], varying=["standard output"], only_status=True))
    assert texts(page, ".warning")[0].startswith("Only the exit status was compared")
    assert "varies even with the originals" in texts(page, "#check p")[1]
    assert texts(page, "#check li") == ["standard output"]


def test_the_check_is_not_claimed_for_files_that_did_not_run(show):
    assert "only by the job that wrote it" in texts(show(manifest(optimized("/a", 1), optimized("/b", 0))), "#check")[0]
    assert "only by the job" not in texts(show(ripgrep()), "#check")[0]


def test_names_are_only_text(show):
    page = show(hostile(), HOSTILE)
    open_all(page)
    assert not page.find_elements(By.CSS_SELECTOR, "img, script")
    assert texts(page, ".place code") == [f"/{SHOWN}{letter}" for letter in "abc"]
    assert texts(page, "details code") == [SHOWN]
    assert "in one function, <img src=x" in texts(page, "#conclusions")[0]
    collapsed = SHOWN.replace("  ", " ")
    assert page.title == f"hotfold report: {collapsed}"
    for selector in ("h1", "#places p", "#places li", "details td:not(:has(code))", "#check"):
        assert collapsed in "".join(texts(page, selector)), selector


@pytest.mark.parametrize(
    ("folder", "word"), [("it's $HOME", "it's $HOME"), ("-o", "./-o"), (HOSTILE, HOSTILE)], ids=range(3)
)
def test_the_commands_survive_the_shell(show, folder, word):
    bench, *others, again = commands(show(hostile(), folder))
    assert bench == ["hotfold", "app", "bench", word, "--", "COMMAND"]
    assert others and all(word in command for command in others)
    assert again[:6] == ["hotfold", "app", "optimize", "-o", word, "--include"]
    assert fnmatchcase(f"/{HOSTILE}c", again[6]) and not fnmatchcase(f"/{HOSTILE}c".replace("*", "x"), again[6])


@pytest.mark.parametrize("application", [ripgrep, hostile, crowd])
def test_it_fits_a_narrow_window(show, application):
    page = show(application(), "folder" * 40)
    open_all(page)
    assert overflow(page, 320) == 0


def test_it_advises_no_option_that_the_job_lacks():
    note = "The link was dropped; pass that file with --debug-file to keep lines."
    assert "<li>The link was dropped.</ul>" in render(manifest(optimized("/bin/app", 1.0, notes=[note])))
