"""What a run wrote, in short."""

import hashlib
import os
from typing import IO

from hotfold.support.files import StrPath

_CHUNK_BYTES = 1 << 20
NOTHING = hashlib.sha256().digest()


def digest_of(stream: IO[bytes], own_path: StrPath | None = None) -> bytes:
    """With `own_path`, the same whatever path the program was run by."""
    paths = {os.fsencode(own_path), os.fsencode(os.path.realpath(own_path))} if own_path else set()
    digest = hashlib.sha256()
    while chunk := stream.read(_CHUNK_BYTES) + stream.readline(_CHUNK_BYTES):
        for path in sorted(paths, key=len, reverse=True):
            chunk = chunk.replace(path, b"\0{}\0")
        digest.update(chunk)
    return digest.digest()
