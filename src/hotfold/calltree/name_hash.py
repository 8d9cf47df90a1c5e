"""LLVM's hash for names in profiles."""

import hashlib


def hash64(text: str) -> int:
    digest = hashlib.md5(text.encode(errors="surrogateescape"), usedforsecurity=False).digest()
    return int.from_bytes(digest[:8], "little")
