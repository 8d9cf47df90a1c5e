"""The numbers of the system calls that are filtered, traced or made by number, on x86-64."""

from enum import IntEnum

AT_FDCWD = -100


class Syscall(IntEnum):
    OPEN = 2
    CLOSE = 3
    MMAP = 9
    MUNMAP = 11
    BRK = 12
    RT_SIGACTION = 13
    CONNECT = 42
    EXECVE = 59
    RENAME = 82
    LINK = 86
    UNLINK = 87
    TGKILL = 234
    OPENAT = 257
    UNLINKAT = 263
    RENAMEAT = 264
    LINKAT = 265
    PERF_EVENT_OPEN = 298
    RENAMEAT2 = 316
    SECCOMP = 317
    EXECVEAT = 322
