"""Take samples as the manual says."""

import shlex
import subprocess

from subjects import ENVIRONMENT

REGISTERS = "--user-regs=ax,bx,cx,dx,si,di,bp,flags,r8,r9,r10,r11,r12,r13,r14,r15"


def sample(command, seconds, output, with_registers=True):
    """Starts the command again and again, until the time is over."""
    record = ["perf", "record", "-q", "-N", "-e", "cpu-clock:u", "-F", "20000", *[REGISTERS] * with_registers]
    partial, loop = (
        output.with_suffix(".partial"),
        f"while ((SECONDS < {seconds})); do {shlex.join(map(str, command))}; done",
    )
    subprocess.run(
        [*record, "-o", partial, "bash", "-ec", loop], env=ENVIRONMENT, check=True, stdout=subprocess.DEVNULL
    )
    partial.rename(output)
