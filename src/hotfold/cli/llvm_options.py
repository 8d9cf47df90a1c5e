"""Command lines as LLVM's tools take them: one dash or two, and a value after `=` or a space."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from hotfold.cli.response_files import expanded

HELP = ("version", "h", "help", "help-hidden", "help-list", "help-list-hidden")
_OFF, _ON = ("0", "false", "none"), ("1", "true", "")


class UsageError(Exception):
    pass


class Given(dict[str, str]):
    """The flags of a command line, with their values."""

    def is_on(self, flag: str, default: bool = False) -> bool:
        return self[flag].lower() not in _OFF if flag in self else default

    def number(self, flag: str, default: int = 0) -> int:
        if not (value := self.get(flag, str(default))).isdecimal():
            raise UsageError(f"The flag -{flag} takes a number, not {value!r}.")
        return int(value)

    def choice(self, flag: str, choices: Sequence[str], default: str) -> str:
        if (value := self.get(flag, default)) not in choices:
            raise UsageError(f"The flag -{flag} takes one of {', '.join(choices)}, not {value!r}.")
        return value


@dataclass(frozen=True)
class Flags:
    """Names, between spaces. One that ends in `=` needs a value, in `,` too and adds up, and in `?` may have one.

    The others are switches.
    """

    served: str
    """Those that we obey, or whose work we do anyway."""
    noted: Mapping[str, str] = field(default_factory=dict)
    """Those that we go on without, by what a note says of them."""
    refused: Mapping[str, str] = field(default_factory=dict)
    """Those that a build may depend on, by the reason."""
    aliases: Mapping[str, str] = field(default_factory=dict)

    def parse(self, words: Sequence[str]) -> tuple[Given, list[str]]:
        """Also returns the words that are no flags. Empty ones are dropped, as scripts pass them for unset options."""
        endings = _endings(self.served, *self.noted.values(), *self.refused.values(), *HELP)
        given, paths, rest = Given(), list[str](), iter(expanded(words))
        for word in rest:
            if word == "--" or not word.startswith("-"):
                paths += filter(None, rest if word == "--" else [word])
                continue
            name, has_value, value = word[1:].removeprefix("-").partition("=")
            if (name := self.aliases.get(name, name)) not in endings:
                near = get_close_matches(name, endings, 1, cutoff=0.8)
                raise UsageError(
                    f"Unknown flag {word!r}; {f'did you mean -{near[0]}?' if near else 'check its spelling.'}"
                )
            if endings[name] in ("=", ",") and not has_value and not (value := next(rest, "")):
                raise UsageError(f"The flag {word} needs a value.")
            if not endings[name] and value.lower() not in (*_ON, *_OFF):
                raise UsageError(f"The flag -{name} takes true or false, not {value!r}.")
            given[name] = f"{given[name]},{value}" if endings[name] == "," and name in given else value
        if missing := [path for path in paths if path.startswith("@") and not os.path.exists(path)]:
            raise UsageError(f"The argument file {missing[0][1:]} does not exist.")
        for reason, names in self.refused.items():
            if flags := _switched_on(given, names):
                raise UsageError(f"Cannot follow {flags}: {reason}.")
        return given, paths

    def notes(self, given: Given) -> list[str]:
        return [note.format(flags) for note, names in self.noted.items() if (flags := _switched_on(given, names))]


def _endings(*lists: str) -> dict[str, str]:
    return {(name := word.rstrip("=,?")): word[len(name) :] for names in lists for word in names.split()}


def _switched_on(given: Given, names: str) -> str:
    known = _endings(names)
    return ", ".join(f"-{flag}" for flag in given if flag in known and given.is_on(flag))
