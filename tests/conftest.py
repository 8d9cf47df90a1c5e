import os
import signal
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell starts background jobs with Ctrl-C ignored, `nohup` ignores SIGHUP, and commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

# Tests inherit only what finds their tools. Other variables can hide faults, as PYTHONUNBUFFERED hides a failed flush.
_KEPT = {"PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "XDG_RUNTIME_DIR", "PYENV_ROOT", "PYENV_VERSION"}
_KEPT |= {"LD_LIBRARY_PATH", "HOTFOLD_CLANG", "HOTFOLD_LIBLLVM", "HOTFOLD_LIBCLC", "CUDA_VISIBLE_DEVICES"}
for _name in [name for name in os.environ if name not in _KEPT and not name.startswith(("HOTFOLD_TEST_", "PYTEST_"))]:
    del os.environ[_name]
os.environ |= {"LANG": "C.UTF-8", "HOTFOLD_VALIDATE": "1"}


@pytest.fixture(scope="session")
def cli():
    """Run the `hotfold` command and check its status."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "hotfold", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == status, result.stderr
        return result

    return run
