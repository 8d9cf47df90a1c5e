"""How long steps report to whoever is waiting."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the name of a step, how much of it is done, and how much there is."""

TRAINING, SURVEYING = "Training", "Surveying"
"""The steps during which the user's command has the terminal."""


def silent(step: str, done: int, total: int) -> None:
    """The default: tell nobody."""
