"""`runtime.c`, compiled once for each clang and kept in the user's cache folder."""

import os
import struct
import zlib
from contextlib import suppress
from pathlib import Path

from hotfold.llvm.driver_jobs import run_program
from hotfold.llvm.ir.toolchain import find_clang
from hotfold.support.errors import HotfoldError

THREAD, PROCESS, FIND_EDGE = "__hotfold_thread_v2", "__hotfold_process_v2", "__hotfold_find_edge_v2"
_SOURCE = Path(__file__).with_name("runtime.c")
_OPTIONS = ("-O2", "-fPIC", "-fcf-protection", "-fno-stack-protector", "-w")


def runtime_archive(scratch: Path) -> Path:
    """An archive, so that it adds nothing to a link that does not ask for it. Without a cache, it lies in `scratch`."""
    clang = find_clang()
    status = os.stat(clang)
    key = zlib.crc32(repr((clang, status.st_size, status.st_mtime_ns, _OPTIONS)).encode() + _SOURCE.read_bytes())
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cached = Path(cache, "hotfold", f"runtime-{key:08x}.a")
    with suppress(OSError):
        if cached.stat().st_uid == os.geteuid():  # Another user's code must not get into this one's programs.
            return cached
    from hotfold.support.files import write_output

    compiled, archive = scratch / "runtime.o", scratch / "runtime.a"
    if run_program([clang, *_OPTIONS, "-c", str(_SOURCE), "-o", str(compiled)]):
        raise HotfoldError(f"{clang} cannot compile {_SOURCE}; install the headers of glibc.")
    write_output(archive, data := _archive_of(compiled.read_bytes()))
    with suppress(OSError, HotfoldError):
        # Under `sudo` the home may be another user's, where our folders would be in the way.
        if cached.is_absolute() and next(filter(os.path.exists, cached.parents)).stat().st_uid == os.geteuid():
            cached.parent.mkdir(parents=True, exist_ok=True)
            write_output(cached, data, 0o644)
    return archive


def _archive_of(member: bytes) -> bytes:
    def entry(name: str, data: bytes) -> bytes:
        return f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2)

    def start(member_at: int) -> bytes:
        names = f"{THREAD}\0{FIND_EDGE}\0".encode()
        return b"!<arch>\n" + entry("/", struct.pack(">3I", 2, member_at, member_at) + names)

    return start(len(start(0))) + entry("hotfold.o/", member)
