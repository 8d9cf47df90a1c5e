"""HIP's `printf`. clang turns it into calls that open a message and append the format and the arguments to it."""

import itertools
import re
import struct
from collections.abc import Iterator, Sequence

import numpy as np

from hotfold.gpu.simulator.datatypes import Array, Operation
from hotfold.gpu.simulator.memory import Memory
from hotfold.gpu.simulator.waves import LaneError, Running

MAX_PRINTED = 1 << 20  # Characters.
_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d{0,4})(?:\.(\*|\d{0,4}))?(hh|h|ll|l|z|j|t|)(.?)", re.DOTALL)
_WIDTHS = {"hh": 8, "h": 16, "": 32}
_Part = int | str


class Printer:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._open: dict[int, list[_Part]] = {}
        self._handles = itertools.count(1)
        self.text = ""
        self.is_cut = False

    def operation(self, symbol: str) -> Operation | None:
        operations: dict[str, Operation] = {
            "__ockl_printf_begin": self._begin,
            "__ockl_printf_append_string_n": self._append_string,
            "__ockl_printf_append_args": self._append_numbers,
        }
        return operations.get(symbol)

    def _begin(self, running: Running, version: Array) -> Array:
        """Once the output is full, messages get the handle 0 and cost little."""
        self.is_cut |= len(self.text) >= MAX_PRINTED and running.active_count > 0
        handles = [] if self.is_cut else list(itertools.islice(self._handles, running.active_count))
        self._open.update((handle, []) for handle in handles)
        return running.place(np.array(handles or np.zeros(running.active_count), np.uint64))

    def _append_string(self, running: Running, handle: Array, address: Array, length: Array, is_last: Array) -> Array:
        readers = running.only((handle != 0) & (length != 0))
        strings = dict(zip(readers.positions.tolist(), self._memory.read_strings(readers, address), strict=True))
        writers = running.only(handle != 0)
        self._append(writers, handle, [[strings.get(at, "(null)")] for at in writers.positions.tolist()], is_last)
        return handle

    def _append_numbers(self, running: Running, handle: Array, count: Array, *rest: Array) -> Array:
        writers = running.only(handle != 0)
        numbers = np.stack([writers.pick(each) for each in rest[: int(count.max())]], axis=1)
        self._append(writers, handle, numbers.tolist(), rest[-1])
        return handle

    def _append(self, running: Running, handle: Array, parts: Sequence[Sequence[_Part]], is_last: Array) -> None:
        finished = []
        for position, key, part in zip(running.positions.tolist(), running.pick(handle).tolist(), parts, strict=True):
            try:
                self._open[key] += part
                if is_last.any():
                    finished.append(format_message(self._open.pop(key)))
            except (LookupError, TypeError, ValueError, StopIteration, struct.error):
                raise LaneError(position, "calls printf with arguments that do not fit its format") from None
        self.text += "".join(finished)


def format_message(parts: list[_Part]) -> str:
    """The format, then strings as text and all else as 64 bits."""
    arguments = iter(parts[1:])
    return _CONVERSION.sub(lambda conversion: _convert(conversion, arguments), str(parts[0]))


def _convert(conversion: re.Match[str], arguments: Iterator[_Part]) -> str:
    flags, width, precision, size, letter = conversion.groups()
    if letter == "%":
        return "%"
    if width == "*":
        width = str(max(-9999, min(_signed(int(next(arguments)), 32), 9999)) or "")
    if precision == "*":
        precision = str(min(given, 9999)) if (given := _signed(int(next(arguments)), 32)) >= 0 else None
    size_text, argument = width + ("" if precision is None else f".{precision}"), next(arguments)
    start = f"%{flags}{size_text}"
    if isinstance(argument, str) != (letter == "s") or letter not in list("sdiuoxXcpfFeEgG"):
        raise ValueError(letter)
    if isinstance(argument, str):
        return f"{start}s" % argument
    if letter in "fFeEgG":
        return (start + letter) % struct.unpack("d", struct.pack("Q", argument))
    if letter == "p":
        return f"{start}s" % hex(argument)
    bits = 8 if letter == "c" else _WIDTHS.get(size, 64)
    if letter not in "di":
        flags = re.sub("[+ ]", "", flags)
    if precision is not None:
        flags = flags.replace("0", "")
    number = _signed(argument, bits) if letter in "di" else argument % (1 << bits)
    return (f"%{flags}{size_text}{letter}" % number).replace("0o", "0")


def _signed(number: int, bits: int) -> int:
    half = 1 << bits - 1
    return (number + half) % (2 * half) - half
