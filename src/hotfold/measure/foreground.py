"""Run a command once, with our terminal."""

import signal
from contextlib import suppress

from hotfold.measure.keeper import Kept
from hotfold.measure.launch import Launch, Stream

_GRACE_SECONDS = 5


def run_in_foreground(launch: Launch, stdout: Stream) -> tuple[int, bool]:
    """Its status, and whether we were interrupted, which is how a server's run is ended."""
    # On a busy machine the command may have done its work before we hear that it started.
    with suppress(KeyboardInterrupt), Kept(launch, None, stdout, None, own_group=False) as child:
        try:
            return child.wait().status, False
        except KeyboardInterrupt as interrupt:
            child.signal(getattr(interrupt, "signal_number", signal.SIGINT))
            child.ends_within(_GRACE_SECONDS)
    return -signal.SIGINT, True
