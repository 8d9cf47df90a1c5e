"""hotfold: a profile-guided control-flow optimizer.

The names in `__all__` are the public API of the binary optimizer. `docs/api.md` lists the rest.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from hotfold.support.errors import HotfoldError

if TYPE_CHECKING:
    from hotfold.jobs.public import (
        Comparison,
        Optimized,
        Settings,
        WheelOptimized,
        app_status,
        bench,
        bench_app,
        convert_profile,
        dump,
        export_app,
        install_app,
        instrument,
        merge_profiles,
        optimize,
        optimize_app,
        original_addresses,
        record,
        record_call_paths,
        reset_profile,
        run_app,
        show_profile,
        survey_app,
        uninstall_app,
        verify,
        write_report,
    )

__all__ = [
    "Comparison",
    "HotfoldError",
    "Optimized",
    "Settings",
    "WheelOptimized",
    "app_status",
    "bench",
    "bench_app",
    "convert_profile",
    "dump",
    "export_app",
    "install_app",
    "instrument",
    "merge_profiles",
    "optimize",
    "optimize_app",
    "original_addresses",
    "record",
    "record_call_paths",
    "reset_profile",
    "run_app",
    "show_profile",
    "survey_app",
    "uninstall_app",
    "verify",
    "write_report",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Loaded on first use, so that `hotfold cc` does not pay for them on every compile."""
        if name in __all__:
            return getattr(import_module("hotfold.jobs.public"), name)
        raise AttributeError(f"module 'hotfold' has no attribute {name!r}")
