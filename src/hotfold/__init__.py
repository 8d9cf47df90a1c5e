"""hotfold: a profile-guided control-flow optimizer."""

from hotfold.errors import HotfoldError

__all__ = ["HotfoldError"]
