import os
from typing import Any


def T(name: str, default: "Any") -> "Any":
    return type(default)(os.environ.get("X_" + name, default))
