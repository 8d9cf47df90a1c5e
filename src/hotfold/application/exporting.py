"""An application's optimized files as a container layer.

An entry for a folder sets its owner and mode in the image, and replaces a link such as /lib -> usr/lib. So this
machine's folders get none. Those of an image's own root get one where it is needed: for a folder that a layer only
implies, overlay storage makes one of root's with mode 755.
"""

import os
import stat
import tarfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hotfold.application.contents import Digests, contents_of
from hotfold.application.manifest import MANIFEST, output_path, profile_path, read_manifest
from hotfold.application.root import Root
from hotfold.application.status import AppStatus, file_states, require_whole_outputs
from hotfold.support.attributes import SIGNATURES, attribute_names
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, check_output, write_output

_NOT_EXPORTED = (*SIGNATURES, "security.selinux")  # The container's runtime labels its files.


@dataclass(frozen=True)
class AppExport(AppStatus):
    exported: list[str]
    sha256: str
    """Of the layer."""


def export_app(folder: StrPath, output: StrPath, root: StrPath = "/") -> AppExport:
    """The files get the owners, modes, attributes and hard links of their originals under `root`."""
    manifest, tree, digests, time = read_manifest(folder), Root(root), Digests(), _source_date()
    require_whole_outputs(folder, manifest, digests)
    status = AppStatus(file_states(folder, manifest, tree, digests))
    sources: dict[Path, Path] = {}
    first_links: dict[Path, Path] = {}
    for entry, file in zip(manifest.files, status.files, strict=True):
        if entry.rewrite and file.state != "stale" and (path := tree.path(entry.path)) not in first_links:
            links = tree.hard_links(path, entry.rewrite.other_names)
            first_links |= dict.fromkeys(links, links[0])
            sources[links[0]] = output_path(folder, entry.path)
    if not sources:
        stale = [f"{file.path} is stale, as {file.reason}" for file in status.stale]
        raise HotfoldError(f"There is nothing to export: {(stale or [f'{folder} has no optimized file'])[0]}.")
    stored = [place(folder, entry.path) for entry in manifest.files for place in (output_path, profile_path)]
    check_output(output, [Path(folder, MANIFEST), *stored, *(tree.path(entry.path) for entry in manifest.files)])

    def fill(layer: Path) -> None:
        with tarfile.open(layer, "w", format=tarfile.PAX_FORMAT, encoding="utf-8") as archive:
            for parent in _unusual_folders(tree, first_links):
                header = _header(tree, parent, time)
                header.type = tarfile.DIRTYPE
                archive.addfile(header)
            for path, first in sorted(first_links.items()):
                header = _header(tree, path, time)
                if path != first:
                    header.type, header.linkname = tarfile.LNKTYPE, _tar_text(os.fsencode(tree.name(first)[1:]))
                    archive.addfile(header)
                    continue
                with sources[path].open("rb") as stream:
                    header.size = os.fstat(stream.fileno()).st_size
                    archive.addfile(header, stream)
        require_whole_outputs(folder, manifest, digests)  # A refresh may have come between.

    write_output(output, b"", prepare=fill)
    return AppExport(status.files, [tree.name(path) for path in sorted(first_links)], contents_of(output).sha256)


def _unusual_folders(root: Root, paths: Iterable[Path]) -> list[Path]:
    def is_unusual(folder: Path) -> bool:
        status = folder.stat()
        has_attributes = bool(set(attribute_names(folder)) - set(_NOT_EXPORTED))
        return has_attributes or (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) != (0, 0, 0o755)

    if root.folder == Path("/"):
        return []
    return sorted(filter(is_unusual, {folder for path in paths for folder in root.folders_above(path)}))


def _header(root: Root, original: Path, time: int) -> tarfile.TarInfo:
    status, header = original.stat(), tarfile.TarInfo(_tar_text(os.fsencode(root.name(original)[1:])))
    header.uid, header.gid, header.mode, header.mtime = status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode), time
    header.pax_headers = {
        f"SCHILY.xattr.{name}": _tar_text(os.getxattr(original, name))
        for name in attribute_names(original)
        if name not in _NOT_EXPORTED
    }
    return header


def _tar_text(data: bytes) -> str:
    """The text that `tarfile` writes as these bytes, in any locale."""
    return data.decode("utf-8", "surrogateescape")


def _source_date() -> int:
    text = os.environ.get("SOURCE_DATE_EPOCH", "").strip() or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 12):
        raise HotfoldError(f"SOURCE_DATE_EPOCH is {text!r}; set it to a number of seconds since 1970.")
    return int(text)
