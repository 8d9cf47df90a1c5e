"""The records and constants of 64-bit little-endian ELF, under the specification's names."""

import struct
from dataclasses import astuple, dataclass
from typing import ClassVar

import numpy as np

PAGE_BYTES = 4096

ET_REL, ET_EXEC, ET_DYN, ET_CORE = 1, 2, 3, 4
EM_X86_64 = 62

PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_PHDR = 1, 2, 3, 4, 6
PT_GNU_EH_FRAME, PT_GNU_STACK, PT_GNU_RELRO, PT_GNU_PROPERTY = 0x6474E550, 0x6474E551, 0x6474E552, 0x6474E553
PT_GNU_SFRAME = 0x6474E554
PF_X, PF_W, PF_R = 1, 2, 4

SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_NOTE, SHT_NOBITS, SHT_REL, SHT_DYNSYM = 1, 2, 3, 4, 7, 8, 9, 11
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_INFO_LINK, SHF_TLS, SHF_COMPRESSED = 1, 2, 4, 0x40, 0x400, 0x800
SHF_MERGE, SHF_STRINGS = 0x10, 0x20
SHN_LORESERVE, SHN_ABS = 0xFF00, 0xFFF1

STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_SECTION, STT_FILE, STT_TLS, STT_GNU_IFUNC = 0, 1, 2, 3, 4, 6, 10

DT_PLTRELSZ, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ, DT_SONAME = 2, 4, 5, 6, 7, 8, 14
DT_TEXTREL, DT_JMPREL, DT_FLAGS, DT_RELRSZ, DT_RELR = 22, 23, 30, 35, 36
DT_GNU_HASH, DT_VERSYM, DT_VERDEF, DT_VERNEED = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE
DF_TEXTREL = 4
# Tables that the loader finds through these tags alone, so that they can live anywhere.
TABLE_TAGS = (
    *(DT_HASH, DT_GNU_HASH, DT_STRTAB, DT_SYMTAB, DT_VERSYM, DT_VERDEF, DT_VERNEED),
    *(DT_RELA, DT_JMPREL, DT_RELR),
)
TABLE_SIZE_TAGS = {DT_RELA: DT_RELASZ, DT_JMPREL: DT_PLTRELSZ, DT_RELR: DT_RELRSZ}

R_X86_64_RELATIVE, R_X86_64_IRELATIVE = 8, 37
NT_GNU_BUILD_ID = 3

SYMBOL = np.dtype(
    [("name", "<u4"), ("info", "u1"), ("other", "u1"), ("shndx", "<u2"), ("value", "<u8"), ("size", "<u8")]
)
RELA = np.dtype([("offset", "<u8"), ("type", "<u4"), ("symbol", "<u4"), ("addend", "<i8")])
DYNAMIC = struct.Struct("<qQ")


@dataclass
class Header:
    LAYOUT: ClassVar = struct.Struct("<16sHHIQQQIHHHHHH")
    ident: bytes
    type: int
    machine: int
    version: int
    entry: int
    phoff: int
    shoff: int
    flags: int
    ehsize: int
    phentsize: int
    phnum: int
    shentsize: int
    shnum: int
    shstrndx: int

    def pack(self) -> bytes:
        return bytes(self.LAYOUT.pack(*astuple(self)))


@dataclass
class Segment:
    LAYOUT: ClassVar = struct.Struct("<IIQQQQQQ")
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    align: int

    @property
    def end(self) -> int:
        return self.address + self.memory_size

    def pack(self) -> bytes:
        return bytes(self.LAYOUT.pack(*astuple(self)))


@dataclass(eq=False)
class Section:
    LAYOUT: ClassVar = struct.Struct("<IIQQQQIIQQ")
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int = 0
    info: int = 0
    align: int = 1
    entry_size: int = 0
    name: str = ""

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def is_loaded(self) -> bool:
        return bool(self.flags & SHF_ALLOC)

    @property
    def is_code(self) -> bool:
        return self.is_loaded and bool(self.flags & SHF_EXECINSTR) and self.file_size > 0

    @property
    def file_size(self) -> int:
        return 0 if self.type in (0, SHT_NOBITS) else self.size

    def pack(self) -> bytes:
        return bytes(self.LAYOUT.pack(*astuple(self)[:-1]))


def align_up(value: int, alignment: int) -> int:
    return value + -value % max(alignment, 1)


def c_string(table: bytes, offset: int) -> str:
    """The string at `offset`. Bytes that are not UTF-8 survive a round trip through `string_bytes`."""
    return table[offset : max(table.find(b"\0", offset), 0)].decode(errors="surrogateescape")


def string_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape") + b"\0"
