"""Manifests with chosen figures."""

from dataclasses import replace

from hotfold.application.manifest import Contents, Entry, Manifest, Rewrite

MIDDLING = Rewrite(
    original=Contents(1 << 20, "0" * 64),
    output=Contents(3 << 19, "1" * 64),
    recipe="",
    functions_rewritten=1200,
    executed_covered=1.0,
    instructions=10**9,
    taken_branches_before=10**8,
    taken_branches_after=6 * 10**7,
    hot_bytes=100 << 10,
    busiest={"parse": 0.1, "emit": 0.05},
)


def optimized(path, share, **figures):
    return Entry(path, share, replace(MIDDLING, **figures))


def refused(path, share, reason="it is a Go program"):
    return Entry(path, share, None, reason, True)


def unchosen(path, share):
    return Entry(path, share, None, "too little time is spent in it")


def manifest(*files, kernel=0.0, generated=0.0, **fields):
    compared = ["exit status", "standard output"]
    return replace(Manifest("", "app", "", 2.5, kernel, generated, list(files), compared, [], False), **fields)


def ripgrep():
    program = optimized("/usr/bin/rg", 0.6, busiest={"search": 0.7, "next": 0.1}, hot_bytes=9 << 10)
    return manifest(program, optimized("/lib/libc.so.6", 0.05), unchosen("/lib/ld.so", 0.01), kernel=0.34, program="rg")
