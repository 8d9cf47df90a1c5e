"""Which braces stand for the program."""

import pytest

from hotfold.measure.placeholder import substituted


@pytest.mark.parametrize(
    "word",
    [
        "@ x",
        "@ a && @ b | (@)",
        '"@" x; echo $(@)',
        "--tool=@",
        "LD_PRELOAD=@",
        "@:/app",
        "--programs=@,other",
        "case $1 in a) @ 1;; *) @;; esac",
        'run(["@", "x"])',
        """@ '{"a":{}}' '{"b": {}, "c": [{}]}'""",
        "f() { @; }; @ -e 't = {} function g() {} h(1, {})'",
    ],
)
def test_inside_a_word(word):
    assert substituted(["sh", "-c", word.replace("@", "{}")], "app", "@") == ["sh", "-c", word]


@pytest.mark.parametrize("word", ['{"a":{}}', "--config={}", "x={}", "'{}'.format(1)"])
def test_beside_a_whole_placeholder_or_the_program_itself_they_are_the_users(word):
    assert substituted(["env", "{}", word], "app", "@") == ["env", "@", word]
    assert substituted(["/bin/echo", word, "{}"], "/bin/echo", "@") is None


def test_a_wrapper_gets_the_path_inside_its_own_words():
    assert substituted(["env", "SELF={}", "{}", "x={}"], "app", "@") == ["env", "SELF=@", "@", "x={}"]
    assert substituted(["sh", "-c", "{} a && $0 b", "{}"], "app", "@") == ["sh", "-c", "@ a && $0 b", "@"]


def test_the_original_may_drive_its_copy():
    assert substituted(["/bin/sh", "-c", "{} x"], "/bin/sh", "@") == ["/bin/sh", "-c", "@ x"]
    assert substituted(["env", "{}"], "/usr/bin/env", "@") == ["env", "@"]
