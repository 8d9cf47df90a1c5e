"""Digests of what a run wrote."""

import hashlib
import os
from typing import IO

from hotfold.support.files import StrPath

_CHUNK_BYTES = 1 << 20
NOTHING = hashlib.sha256().digest()


def digest_of(stream: IO[bytes], own_path: StrPath | None = None) -> bytes:
    """`own_path` is masked, so that the digest is the same by whichever path the program was run."""
    paths = {os.fsencode(own_path), os.fsencode(os.path.realpath(own_path))} if own_path else set()
    digest = hashlib.sha256()
    while chunk := stream.read(_CHUNK_BYTES) + stream.readline(_CHUNK_BYTES):
        for path in sorted(paths, key=len, reverse=True):
            chunk = chunk.replace(path, b"\0{}\0")
        digest.update(chunk)
    return digest.digest()
