"""Application folders made by hand. Deploying looks only at bytes, so most of their files need not be programs."""

import os
import stat
from pathlib import Path

from hotfold.application.manifest import Entry, Manifest, Rewrite, contents_of, output_path, write_manifest
from hotfold.application.root import Root


def put(path, data, mode=0o755):
    """As a package manager does: a new file, renamed into place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    new = path.with_name("new")
    new.write_bytes(data)
    new.chmod(mode)
    return new.replace(path)


def make_folder(folder, outputs, root="/", identity="one", originals=None):
    """`outputs` maps names under `root` to their optimized bytes."""
    tree, entries = Root(root), [Entry("/skipped", 0.001, reason="it takes too little time")]
    folder.mkdir(exist_ok=True)
    for name, data in outputs.items():
        name, path = str(name), tree.path(str(name))
        output = put(output_path(folder, name), data, path.stat().st_mode & 0o777)
        original = (originals or {}).get(name) or contents_of(path)
        links = [tree.name(link) for link in tree.hard_links(path) if link != path]
        rewrite = Rewrite(original, contents_of(output), "recipe", 1, 1.0, 9, 2, 1, 64, other_names=links)
        entries.append(Entry(name, 0.4, rewrite))
    write_manifest(folder, Manifest(identity, "app", "digest", 1.0, 0.1, 0.0, entries, ["status"], [], True))
    return folder


def states(result):
    return {file.path: file.state for file in result.files if file.path != "/skipped"}


def snapshot(root):
    """All that an uninstall must bring back."""
    found, first_names = {}, {}
    for path in sorted(Path(root).rglob("*")):
        status = path.lstat()
        facts = [status.st_mode, status.st_uid, status.st_gid]
        if stat.S_ISREG(status.st_mode):
            attributes = {name: os.getxattr(path, name) for name in os.listxattr(path)}
            first = first_names.setdefault(status.st_ino, str(path.relative_to(root)))
            facts += [path.read_bytes(), status.st_mtime_ns, attributes, first]
        found[str(path.relative_to(root))] = facts
    return found
