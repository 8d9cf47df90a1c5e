"""Find the functions, or the files, whose rewriting makes a program behave differently."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Suspect = TypeVar("Suspect")


def culprits(suspects: Sequence[Suspect], fails_without: Callable[[set[Suspect]], bool]) -> Iterator[Suspect]:
    """Yields functions to leave in place, until the rest pass. With all of `suspects` moved, the program fails.

    `fails_without` tries it with the given functions left in place. Each search is for the shortest prefix that still
    fails, and blames its last member. So of functions that fail only together, the latest in `suspects` is blamed.
    That takes log2(len(suspects)) + 1 trials for each culprit, and the last trial is of the final choice.
    """
    blamed: set[Suspect] = set()
    passing = 0
    while True:
        failing = len(suspects)
        while failing - passing > 1:
            middle = (passing + failing) // 2
            if fails_without(blamed.union(suspects[middle:])):
                failing = middle
            else:
                passing = middle
        blamed.add(suspects[passing])
        yield suspects[passing]
        passing += 1
        if len(blamed) == len(suspects) or not fails_without(set(blamed)) or passing == len(suspects):
            return
