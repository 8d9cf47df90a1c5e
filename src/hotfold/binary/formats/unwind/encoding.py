"""The variable-length integers and encoded pointers that unwind and exception tables are made of."""

ABSOLUTE, ULEB128, UDATA4, SLEB128, SDATA4 = 0x00, 0x01, 0x03, 0x09, 0x0B
PC_RELATIVE, DATA_RELATIVE, INDIRECT, OMIT = 0x10, 0x30, 0x80, 0xFF
_FIXED_SIZES = {0x00: 8, 0x02: 2, 0x03: 4, 0x04: 8, 0x0A: 2, 0x0B: 4, 0x0C: 8}
_MAX_LEB_BITS = 128


class UnwindError(Exception):
    """A table is damaged, or uses a form that we do not understand."""


def pointer_size(encoding: int) -> int:
    if encoding & 0x0F not in _FIXED_SIZES:
        raise UnwindError(f"pointer encoding {encoding:#x}")
    return _FIXED_SIZES[encoding & 0x0F]


def is_pc_relative(encoding: int) -> bool:
    return encoding & 0x70 == PC_RELATIVE


class Cursor:
    """Reads `data[position:end]`, where `data[0]` is loaded at `base`."""

    __slots__ = ("base", "data", "end", "position")

    def __init__(self, data: bytes, base: int = 0, position: int = 0, end: int | None = None) -> None:
        self.data, self.base, self.position = data, base, position
        self.end = len(data) if end is None else end

    def take(self, size: int) -> bytes:
        start = self.position
        self.position += size
        if start < 0 or self.position > self.end:
            raise UnwindError("a record runs past its end")
        return self.data[start : self.position]

    def byte(self) -> int:
        position = self.position
        if not 0 <= position < self.end:
            raise UnwindError("a record runs past its end")
        self.position = position + 1
        return self.data[position]

    def fixed(self, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.take(size), "little", signed=signed)

    def uleb(self) -> int:
        byte = self.byte()
        value, shift = byte & 0x7F, 7
        while byte & 0x80:
            if shift > _MAX_LEB_BITS:
                raise UnwindError("a number is too long")
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            shift += 7
        return value

    def sleb(self) -> int:
        start = self.position
        value = self.uleb()
        bits = 7 * (self.position - start)
        return value - (1 << bits) if value >> bits - 1 else value

    def number(self, encoding: int) -> int:
        form = encoding & 0x0F
        if form == ULEB128:
            return self.uleb()
        return self.sleb() if form == SLEB128 else self.fixed(pointer_size(form), signed=form > SLEB128)

    def pointer(self, encoding: int) -> int:
        """The address that is encoded here, without following `INDIRECT`. Zero stays zero."""
        if encoding & 0x70 not in (ABSOLUTE, PC_RELATIVE):
            raise UnwindError(f"pointer encoding {encoding:#x}")
        field = self.base + self.position
        value = self.number(encoding)
        return value + field if value and is_pc_relative(encoding) else value
