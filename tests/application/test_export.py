"""`app export`."""

import json
import os
import shutil
import tarfile

import pytest
from application.deployed import make_folder, put
from confinement import CONTAINER, denying
from fit import tools

import hotfold
from hotfold.application.manifest import profile_path, read_manifest


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "root"
    tool = put(root / "usr/bin/tööl", b"tool")
    put(root / "usr/lib" / ("long" * 30), b"library", 0o640)
    os.link(tool, root / "usr/lib/link")
    (root / "lib").symlink_to("usr/lib")
    (root / "usr/lib").chmod(0o750)
    if os.geteuid() == 0:
        os.chown(tool, 12, 34)
    tool.chmod(0o4755)
    os.setxattr(tool, "user.origin", b"\0\xff\n")
    return root


@pytest.fixture
def folder(tmp_path, root):
    return make_folder(tmp_path / "app", {f"/lib/{'long' * 30}": b"fast library", "/usr/bin/tööl": b"fast"}, root)


def test_the_layer_is_reproducible(cli, tmp_path, root, folder):
    result = hotfold.export_app(folder, tmp_path / "first.tar", root)
    copy = shutil.copytree(folder, tmp_path / "a copy", copy_function=shutil.copyfile)
    os.utime(root / "usr/lib/link")
    options = {"preexec_fn": denying(CONTAINER), "umask": 0o077, "env": {"LC_ALL": "C"}}
    second = cli("app", "export", copy, "-o", tmp_path / "second.tar", "--root", root, "--json", **options)
    assert (tmp_path / "first.tar").read_bytes() == (tmp_path / "second.tar").read_bytes()
    assert json.loads(second.stdout)["sha256"] == result.sha256


def test_source_date_epoch(tmp_path, root, folder, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    hotfold.export_app(folder, tmp_path / "layer.tar", root)
    with tarfile.open(tmp_path / "layer.tar") as layer:
        assert {(each.mtime, each.uname, each.gname) for each in layer} == {(1700000000, "", "")}
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "yesterday")
    with pytest.raises(hotfold.HotfoldError, match="SOURCE_DATE_EPOCH"):
        hotfold.export_app(folder, tmp_path / "layer.tar", root)


def test_only_an_images_own_folders_get_entries(tmp_path, root, folder):
    hotfold.export_app(folder, tmp_path / "image.tar", root)
    with tarfile.open(tmp_path / "image.tar") as layer:
        assert layer.getmember("usr/lib").mode == 0o750 and "lib" not in layer.getnames()
    tool = put(tmp_path / "tool", b"tool")
    hotfold.export_app(make_folder(tmp_path / "here", {tool: b"fast"}), tmp_path / "here.tar")
    with tarfile.open(tmp_path / "here.tar") as layer:
        assert layer.getnames() == [str(tool)[1:]]


def test_stale_files_are_left_out(cli, tmp_path, root, folder):
    put(root / "usr/bin/tööl", b"newer")
    assert "tööl is stale" in cli("app", "export", folder, "-o", tmp_path / "layer.tar", "--root", root).stderr
    with tarfile.open(tmp_path / "layer.tar") as layer:
        assert [each.name for each in layer if not each.isdir()] == [f"usr/lib/{'long' * 30}"]
    with pytest.raises(hotfold.HotfoldError, match=r"nothing to export: .* is missing"):
        hotfold.export_app(folder, tmp_path / "empty.tar", folder)
    for own in (folder / "manifest.json", put(profile_path(folder, read_manifest(folder).files[1].path), b"counts")):
        with pytest.raises(hotfold.HotfoldError, match="is the input"):
            hotfold.export_app(folder, own, root)


def test_buildah_changes_only_the_files(tmp_path, root, folder):
    storage = tmp_path / "storage.conf"
    storage.write_text(f'[storage]\ndriver = "vfs"\ngraphroot = "{tmp_path}/images"\nrunroot = "{tmp_path}/run"\n')
    script = """c=$(buildah from scratch); image=$(buildah mount $c); cp -a root/. $image
        list() { (cd $image; find . -printf '%p %y %m %U:%G %n\\n' | sort); }
        list > before; hotfold app export app -o layer.tar --root $image; buildah add $c layer.tar /; list > after
        cp -a $image result; buildah rm $c"""
    environment = {**tools.ENVIRONMENT, "CONTAINERS_STORAGE_CONF": str(storage)}
    tools.run(*["buildah", "unshare"] * bool(os.geteuid()), "bash", "-ec", script, cwd=tmp_path, env=environment)
    assert (tmp_path / "before").read_text() == (tmp_path / "after").read_text()
    assert (tmp_path / "result/lib/link").read_bytes() == b"fast"
    assert os.getxattr(tmp_path / "result/lib/link", "user.origin") == b"\0\xff\n"
    assert (tmp_path / "result/lib" / ("long" * 30)).read_bytes() == b"fast library"
