"""Make a file again only if something that it is made from has changed."""

import hashlib
from pathlib import Path


def digest(*ingredients):
    """A path stands for its contents, so that a checkout can move, and several can share the builds."""
    total = hashlib.sha256()
    for each in ingredients:
        total.update(hashlib.sha256(each.read_bytes() if isinstance(each, Path) else repr(each).encode()).digest())
    return total.hexdigest()[:20]


def made(output, ingredients, make):
    stamp, key = output.with_name(f"{output.name}.made-from"), digest(*ingredients)
    if not (output.exists() and stamp.exists() and stamp.read_text() == key):
        output.parent.mkdir(parents=True, exist_ok=True)
        stamp.unlink(missing_ok=True)
        make()
        stamp.write_text(key)
    return output
