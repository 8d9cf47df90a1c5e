"""Reading manifests, whole and damaged."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hotfold import HotfoldError, app_status
from hotfold.application.manifest import read_manifest, write_manifest

SAMPLES = Path(__file__).with_name("samples")
TEXT = (SAMPLES / "manifest.json").read_text()


def test_version_1_opens(tmp_path):
    manifest = read_manifest(SAMPLES)
    assert [(entry.path, entry.rewrite and entry.rewrite.output.size) for entry in manifest.files] == [
        ("/skipped", None),
        ("/usr/bin/tool", 9),
        ("/usr/lib/libtool.so.1", 12),
    ]
    write_manifest(tmp_path, manifest)
    assert read_manifest(tmp_path) == manifest
    (tmp_path / "manifest.json").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    assert read_manifest(tmp_path) == manifest


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (TEXT, "", "line 1 is not valid JSON"),
        (TEXT, "[]", "the file is not an object"),
        (TEXT, "[" * 100000, "not valid JSON"),
        ('"version": 1', '"version": 2', "format version 2.*upgrade hotfold"),
        ('"version": 1', '"version": true', "version is not a whole number"),
        ('"identity"', '"other"', "identity is missing"),
        ('"size": 9', '"size": "9"', r"files\[1\].rewrite.output.size is not a whole number"),
        ('"share": 0.4', '"share": NaN', "share is not a number"),
        ('"sha256": "', '"sha256": "../', "not a SHA-256 digest"),
        ("/skipped", "/usr/bin/tool", "listed twice"),
        ("/usr/lib/tool-core", "/..", "not a normalized absolute path"),
        *(
            ("/usr/bin/tool", path, "not a normalized absolute path")
            for path in ("", "/", "tool", "/a/../b", "/a/./b", "//a", "/a/", r"/a\u0000", r"/\ud800")
        ),
    ],
    ids=lambda value: value[:20],
)
def test_damage_gets_one_sentence(tmp_path, old, new, message):
    (tmp_path / "manifest.json").write_text(TEXT.replace(old, new))
    with pytest.raises(HotfoldError, match=f"manifest.json.*{message}"):
        read_manifest(tmp_path)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.text().map("/{}".format)


@settings(max_examples=200)
@given(st.data(), VALUES | st.lists(VALUES, max_size=2) | st.dictionaries(st.text(), VALUES, max_size=2))
def test_any_value_anywhere_is_read_or_refused(tmp_path, data, value):
    document = json.loads(TEXT)
    holder, key = data.draw(st.sampled_from(list(places(document))))
    holder[key] = value
    (tmp_path / "manifest.json").write_text(json.dumps(document))
    try:
        assert len(app_status(tmp_path, tmp_path).files) == len(document["files"])
    except HotfoldError as error:
        assert "manifest.json" in str(error) and "\n" not in str(error)
