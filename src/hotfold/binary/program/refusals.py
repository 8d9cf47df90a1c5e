"""Files that are refused as a whole, because something in them depends on where their code lies or on their bytes."""

from pathlib import Path

from hotfold.binary.formats.address_map import MAP_SECTION
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.support.errors import HotfoldError

_GO_SECTIONS = (".gopclntab", ".go.buildinfo", ".note.go.buildid", ".data.rel.ro.gopclntab")
# Sections that list code addresses for a runtime to look up or to patch.
_ADDRESS_TABLES = ("xray_instr_map", ".llvm_stackmaps", ".llvm_faultmaps", "__jump_table", "__ex_table", "__mcount_loc")
_SIGNATURES = (".signature", ".sig", ".note.signature", ".note.sig", ".module_sig", ".evm_sig", ".ima_sig")
# What V8, OCaml, GHC, Dart and Mono require of a file that holds their code.
_ENGINE_SYMBOLS = (
    "Builtins_JSEntry",
    "caml_call_gc",
    "stg_ap_0_fast",
    "_kDartVmSnapshotInstructions",
    "mono_aot_file_info",
)
_DEBUGGER_HOOK = b"_dl_debug_state\0"
_DT_FLAGS_1, _DF_1_PIE = 0x6FFFFFFB, 1 << 27
_MAX_TRAILING_BYTES = 16


def check_supported(file: ElfFile) -> None:
    if reason := _refusal(file):
        raise HotfoldError(f"{file.path} {reason}.")


def _refusal(file: ElfFile) -> str | None:
    names = {section.name for section in file.sections}
    if b"UPX!" in file.data[:1024] or (not names and b"UPX!" in file.data[-64:]):
        return "is packed; unpack it first (`upx -d`)"
    if not names:
        return "has no section headers, as packed files do; use the file as it was linked or after an ordinary `strip`"
    if MAP_SECTION in names:
        return "was written by hotfold; start from the original file"
    if names.intersection(_GO_SECTIONS):
        return "is a Go program, whose runtime looks up code addresses in tables of its own; use Go's own PGO"
    if tables := sorted(names.intersection(_ADDRESS_TABLES)):
        return f"keeps a table of code addresses for its runtime ({tables[0]}); build it without that feature"
    if not file.code_sections:
        return "holds no code; if it is a separate debug file, give the program itself"
    if elf.DT_TEXTREL in file.dynamic or file.dynamic.get(elf.DT_FLAGS, 0) & elf.DF_TEXTREL:
        return "has relocations in its code; rebuild it with -fPIC"
    if any(section.is_code and section.flags & elf.SHF_WRITE for section in file.sections):
        return "has writable code, which it may change as it runs; link it with read-only code"
    if names.intersection(_SIGNATURES) or _trailing_bytes(file):
        return "is signed or has data appended, which a rewrite would break; optimize it before that step"
    if _is_checked_as_a_file(file):
        return "checks a sum of its own file, which a rewrite would change; optimize it before the sum is made"
    if _is_dynamic_loader(file):
        return "is the dynamic loader, which runs before it is relocated; optimize the programs that it loads"
    return None


def _trailing_bytes(file: ElfFile) -> bool:
    end = max(
        file.header.shoff + len(file.sections) * elf.Section.LAYOUT.size,
        *(section.offset + section.file_size for section in file.sections),
        *(segment.offset + segment.file_size for segment in file.loads),
    )
    return len(file.data) - end > _MAX_TRAILING_BYTES and bool(file.data[end:].strip(b"\0"))


def _is_dynamic_loader(file: ElfFile) -> bool:
    """Each defines the function at which debuggers stop to learn of new libraries. musl's has no name of its own."""
    if not file.is_position_independent or file.segment(elf.PT_INTERP) or file.dynamic.get(_DT_FLAGS_1, 0) & _DF_1_PIE:
        return False
    symbols, names = file.symbol_table(elf.SHT_DYNSYM)
    defined = symbols["name"][symbols["shndx"] != 0].tolist()
    return _DEBUGGER_HOOK in names and any(names.startswith(_DEBUGGER_HOOK, offset) for offset in defined)


def _is_checked_as_a_file(file: ElfFile) -> bool:
    """FIPS modules compare a sum of their file with one that is kept in a note, a file beside them, or a setting."""
    path = Path(file.path).resolve()
    sums = [path.with_name(f".{path.name}.hmac"), *([path.with_suffix(".chk")] if path.suffix == ".so" else [])]
    is_openssl_module = b"OSSL_provider_init\0" in file.symbol_table(elf.SHT_DYNSYM)[1] and file.mentions("module-mac")
    return any(map(Path.is_file, sums)) or is_openssl_module or file.section(".note.fdo.integrity") is not None


def embeds_an_engine(file: ElfFile) -> bool:
    """Whether some code was made by a runtime that finds it by offsets of its own. Such code has no unwind entries."""
    tables = (file.symbol_table(table)[1] for table in (elf.SHT_SYMTAB, elf.SHT_DYNSYM))
    return any(b"\0" + elf.string_bytes(name) in names for names in tables for name in _ENGINE_SYMBOLS)
