"""Decide what `app install` and `app uninstall` replace. Contents decide, never names or times, so upgrades win."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hotfold.application.contents import Digests
from hotfold.application.manifest import Manifest, Rewrite, output_path, read_manifest
from hotfold.application.record import Installed, Replacement, read_record, saved_path, stores
from hotfold.application.root import Root
from hotfold.application.status import AppStatus, file_states, require_whole_outputs
from hotfold.application.store import Change, Store, open_store
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath


@dataclass(frozen=True)
class AppInstall(AppStatus):
    replaced: list[str]
    restored: list[str]
    """Files that were installed from this folder, and that it no longer optimizes since a refresh."""


@dataclass(frozen=True)
class AppUninstall(AppStatus):
    restored: list[str]
    changed: list[str]
    """Replaced or removed since the install, and left so."""


def install_app(folder: StrPath, root: StrPath = "/") -> AppInstall:
    """Replace each original under `root` that has not changed by its optimized file."""
    manifest, tree = read_manifest(folder), Root(root)
    with _opened(tree, manifest) as store:
        require_whole_outputs(folder, manifest, store.digests)
        installs = _installs(store, folder, manifest)
        wanted = set(_rewrites(tree, manifest))
        dropped = [
            each
            for each in store.record.files
            if each.identity == manifest.identity and wanted.isdisjoint(map(tree.path, each.names))
        ]
        restores = _restores(store, dropped, {name for change in installs for name in change.replacement.names})
        # Another folder may have installed the very same file. This one must find it too, even after a refresh.
        store.add(replace(each, identity=manifest.identity) for each in _shared(store, manifest))
        store.apply([*installs, *restores])
        files = file_states(folder, manifest, tree, store.digests)
        return AppInstall(files, _replaced_names(store, installs), _replaced_names(store, restores))


def uninstall_app(folder: StrPath | None, root: StrPath = "/") -> AppUninstall:
    """Put back the originals of what `folder` installed under `root`; with None, of what any folder did."""
    manifest, tree = None if folder is None else read_manifest(folder), Root(root)
    with _opened(tree, manifest) as store:
        shared = _shared(store, manifest) if manifest else store.record.files
        to_undo = [
            each for each in store.record.files if each in shared or (manifest and each.identity == manifest.identity)
        ]
        changed = _changed(store, to_undo)
        restores = _restores(store, [each for each in to_undo if store.has_saved(each.original)], set())
        for change in restores:  # One at a time, to need little room.
            store.apply([change])
        for each in to_undo:
            if not store.has_saved(each.original) and (holders := store.holders(each)):
                raise _lost_original(store, each, holders[0])
        _require_none_elsewhere(store, manifest)
    files = file_states(folder, manifest, tree, Digests()) if folder is not None and manifest else []
    for file in files:
        if file.state == "installed":
            raise HotfoldError(
                f"{tree.path(file.path)} came from a layer, a copy or another user's install, so {store.folder} "
                "has no original of it; uninstall as that user, or reinstall its package."
            )
    return AppUninstall(files, _replaced_names(store, restores), changed)


@contextmanager
def _opened(root: Root, manifest: Manifest | None) -> Iterator[Store]:
    """Tidies only what concerns this application: another's files may be on a disk that is not mounted now."""
    paths = set(_rewrites(root, manifest)) if manifest else set()

    def is_concerned(each: Installed) -> bool:
        return not manifest or each.identity == manifest.identity or not paths.isdisjoint(map(root.path, each.names))

    with open_store(root) as store:
        try:
            yield store
        except BaseException:
            with suppress(HotfoldError):
                if not store.record.pending:
                    store.tidy(is_concerned)
            raise
        store.tidy(is_concerned)


def _rewrites(root: Root, manifest: Manifest) -> dict[Path, Rewrite]:
    return {root.path(entry.path): entry.rewrite for entry in manifest.files if entry.rewrite}


def _installs(store: Store, folder: StrPath, manifest: Manifest) -> list[Change]:
    root, changes, taken = store.root, [], set[Path]()
    for entry, file in zip(manifest.files, file_states(folder, manifest, root, store.digests), strict=True):
        if not (rewrite := entry.rewrite):
            continue
        path = root.path(entry.path)
        present = store.contents(path)
        if present is None or file.state != "optimized" or path in taken:
            continue
        links = root.hard_links(path, rewrite.other_names)
        taken.update(links)
        names = list(map(root.name, links))
        installed = Installed(manifest.identity, names, rewrite.original, rewrite.output)
        if present != rewrite.original and not store.has_saved(rewrite.original):
            raise _lost_original(store, installed, path)
        changes.append(Change(Replacement(names, present, rewrite.output), output_path(folder, entry.path), installed))
    return changes


def _restores(store: Store, files: Iterable[Installed], taken: set[str]) -> list[Change]:
    changes = []
    for each in files:
        for path in store.holders(each):
            if store.root.name(path) in taken:
                continue
            if not store.has_saved(each.original):
                raise _lost_original(store, each, path)
            names = list(map(store.root.name, store.root.hard_links(path, each.names)))
            taken = taken | set(names)
            changes.append(
                Change(Replacement(names, each.output, each.original), saved_path(store.folder, each.original))
            )
    return changes


def _shared(store: Store, manifest: Manifest) -> list[Installed]:
    """The installs, from any folder, whose paths and contents are those of this folder's outputs."""
    outputs = {(path, rewrite.output) for path, rewrite in _rewrites(store.root, manifest).items()}
    return [
        each
        for each in store.record.files
        if any((path, each.output) in outputs for path in map(store.root.path, each.names))
    ]


def _require_none_elsewhere(store: Store, manifest: Manifest | None) -> None:
    """A user who forgot `sudo` has a store of their own, and must not be told that nothing is installed."""
    for place in stores(store.root):
        for each in read_record(store.root, place).files if place != store.folder else ():
            if (not manifest or each.identity == manifest.identity) and (holders := store.holders(each)):
                raise HotfoldError(f"{holders[0]} is still installed; uninstall as the user who owns {place}.")


def _changed(store: Store, files: list[Installed]) -> list[str]:
    """The names of `files` that now hold neither their original nor an installed output."""
    known = {(name, contents) for each in files for name in each.names for contents in (each.original, each.output)}
    known |= {(name, each.output) for each in store.record.files for name in each.names}
    names = {name for each in files for name in each.names}
    return sorted(name for name in names if (name, store.contents(store.root.path(name))) not in known)


def _replaced_names(store: Store, changes: Iterable[Change]) -> list[str]:
    replacements = (change.replacement for change in changes)
    return [name for each in replacements for name in each.names if store.contents(store.root.path(name)) == each.new]


def _lost_original(store: Store, installed: Installed, path: Path) -> HotfoldError:
    saved = saved_path(store.folder, installed.original)
    return HotfoldError(f"The original of {path}, saved as {saved}, is missing or damaged; reinstall its package.")
