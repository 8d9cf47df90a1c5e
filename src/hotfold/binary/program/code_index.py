"""A file's ranges of code, their names, and what refers to them."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np

from hotfold.binary.arch.evidence import CrossReferences, Part
from hotfold.binary.arch.kinds import Kind
from hotfold.binary.arch.operations import Instruction
from hotfold.binary.arch.reader import CodeReader
from hotfold.binary.arch.targets import target_of
from hotfold.binary.formats.dwarf.frames import holder_of_frames, read_debug_frames
from hotfold.binary.formats.dwarf.sections import DwarfError, find_section
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.mini_debug import open_mini_debug
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.elf.relocations import Relocations
from hotfold.binary.formats.elf.symbols import Symbol, function_symbols, symbol_addresses
from hotfold.binary.formats.unwind import cfi
from hotfold.binary.formats.unwind.eh_frame import EhFrame, Frame, read_frames
from hotfold.binary.formats.unwind.encoding import UnwindError
from hotfold.binary.program.refusals import check_supported, embeds_an_engine
from hotfold.support.sorted_addresses import Addresses, holds

_NEVER_RETURNS = frozenset(
    """abort exit _exit _Exit quick_exit err errx verr verrx longjmp _longjmp siglongjmp __longjmp_chk pthread_exit
    __assert_fail __stack_chk_fail __fortify_fail __chk_fail __cxa_throw __cxa_rethrow __cxa_bad_cast __cxa_bad_typeid
    __cxa_call_unexpected __cxa_throw_bad_array_new_length _Unwind_Resume _ZSt9terminatev""".split()  # noqa: SIM905
)
_MAX_CALLEE_DEPTH = 3
_MAX_CALLEE_BYTES = 4096
_MAX_PROLOGUE_BYTES = 256


class CodeIndex:
    def __init__(self, file: ElfFile, debug_file: ElfFile | None = None) -> None:
        """A separate debug file lends its names. It lends bounds only where its `.debug_frame` has the same."""
        check_supported(file)
        self.file = file
        self.relocations = Relocations(file)
        self.target = target_of(file)
        self.isa = self.target.isa
        self.reader = CodeReader(file, self.isa)
        self.eh_frame: EhFrame = read_frames(file)
        self.debug_file = debug_file or file
        self.mini_debug, self.mini_debug_fault = open_mini_debug(file)
        self.frames_file = holder_of_frames(file, debug_file, self.mini_debug)
        """The one that holds its `.debug_frame`."""
        self.debug_frames, self.debug_frames_fault = self._read_debug_frames()
        own = function_symbols(file)
        lent = [symbol for each in (debug_file, self.mini_debug) if each for symbol in function_symbols(each)]
        self._symbols, spans = own + lent, {frame[:2] for frame in self.debug_frames}
        self.parts = self._find_parts(
            own + [each for each in lent if (each.address, each.address + each.size) in spans]
        )
        self.names = {symbol.address: symbol.name for symbol in reversed(self._symbols)}
        self._starts = [part.start for part in self.parts]
        self.probes = self.reader.probes
        self.never_returns: Callable[..., bool] = lru_cache(maxsize=None)(self._never_returns)
        self.import_name: Callable[[int], str] = lru_cache(maxsize=None)(self.relocations.symbol_at)
        self.import_slot: Callable[[int], int | None] = lru_cache(maxsize=None)(self._import_slot)

    @cached_property
    def references(self) -> CrossReferences:
        return self.target.cross_references(self.file, self._starts, [part.end for part in self.parts])

    @cached_property
    def named_addresses(self) -> Addresses:
        return symbol_addresses(self.file)

    @cached_property
    def object_addresses(self) -> Addresses:
        return symbol_addresses(self.file, elf.STT_OBJECT)

    @cached_property
    def restartable_sequences(self) -> Addresses:
        """Where they start, by the descriptors that the kernel compares the program counter with."""
        section = self.file.section("__rseq_cs")
        fields = range(section.address + 8, section.address + section.file_size, 32) if section else ()
        return np.array(sorted(self.relocations.pointer_at(field) or 0 for field in fields), np.int64)

    @cached_property
    def global_addresses(self) -> Addresses:
        """Those that a global symbol names. A part that the compiler split off has at most a local one."""
        symbols = np.concatenate([self.file.symbol_table(table)[0] for table in (elf.SHT_SYMTAB, elf.SHT_DYNSYM)])
        return np.unique(symbols["value"][(symbols["info"] >> 4 != 0) & (symbols["shndx"] != 0)].astype(np.int64))

    @cached_property
    def segment_end(self) -> int:
        """Of the segment with the last code. That is where gold puts `etext`."""
        end = self.file.code_sections[-1].end
        return next((load.end for load in self.file.loads if load.address < end <= load.end), end)

    @cached_property
    def part_ends(self) -> Addresses:
        return np.array([part.end for part in self.parts], np.int64)

    @cached_property
    def offset_tables(self) -> list[int]:
        """The large code model gives addresses by their distance from one of these."""
        return [section.address for section in self._offset_sections]

    @cached_property
    def _offset_sections(self) -> list[elf.Section]:
        return [section for section in self.file.sections if section.name in (".got", ".got.plt")]

    @cached_property
    def symbol_file(self) -> ElfFile:
        """The one with the fullest symbol table."""
        files = (self.debug_file, self.file, self.mini_debug)
        return next((each for each in files if each and each.section(".symtab")), self.file)

    @cached_property
    def dwarf_file(self) -> ElfFile:
        files = (self.debug_file, self.mini_debug)
        return next((each for each in files if each and find_section(each, ".debug_info")), self.debug_file)

    @property
    def has_symbols(self) -> bool:
        return self.symbol_file.section(".symtab") is not None

    @property
    def has_debug_data(self) -> bool:
        return find_section(self.dwarf_file, ".debug_info") is not None

    def name_of(self, address: int) -> str:
        return self.names.get(address) or f"func_{address:x}"

    def part_at(self, address: int) -> Part | None:
        position = bisect_right(self._starts, address) - 1
        return self.parts[position] if position >= 0 and address < self.parts[position].end else None

    def part_starting_at(self, address: int) -> Part | None:
        part = self.part_at(address)
        return part if part and part.start == address else None

    def parts_holding(self, addresses: Addresses) -> Addresses:
        """For each address, the start of its part, or 0."""
        starts, ends = np.array([0, *self._starts]), np.append(0, self.part_ends)
        position = np.maximum(starts.searchsorted(addresses, side="right") - 1, 0)  # A number may be negative.
        return np.where(addresses < ends[position], starts[position], 0)

    def next_part_start(self, address: int) -> int:
        position = bisect_right(self._starts, address)
        return self._starts[position] if position < len(self._starts) else self.file.image_end

    def is_function(self, part: Part) -> bool:
        """Whether a call could enter the part. A part whose unwind entry cannot be read is declined later."""
        try:
            return part.frame is None or cfi.first_state(part.frame) is cfi.ENTRY
        except UnwindError:
            return True

    def functions(self) -> list[Part]:
        return [part for part in self.parts if self.is_function(part)]

    def is_known_entry(self, address: int) -> bool:
        """Whether anything but a jump leads to this address. A leaf's cold part looks like a function, but for that."""
        is_named = any(holds(each, address, address + 1) for each in (self.references.called, self.global_addresses))
        return is_named or self.is_pointed_at(address) or address == self.file.header.entry

    def is_self_contained(self, part: Part) -> bool:
        """Whether it has a symbol, and nothing branches into it or out of it but as a tail call does."""
        branches = self.references.branches_to(part.start, part.end)
        is_tail_called = all(
            target == part.start and self.isa.KIND[each.code] == Kind.JUMP for target, each in branches
        )
        exits = (
            target
            for target in self.jumps_out_of(part.start)
            if (other := self.part_at(target)) and other.start < target
        )
        return part.start in self.names and is_tail_called and not any(exits)

    def is_pointed_at(self, address: int) -> bool:
        return any(
            holds(each, address, address + 1) for each in (self.references.taken, self.relocations.code_pointers)
        )

    def finds_offset_table(self, taker: Instruction) -> bool:
        """The large code model adds a constant to its own address to get that of the GOT, which holds in a copy too."""
        part, target = self.part_at(taker.ip), taker.memory_displacement
        if not part or not part.start <= target <= taker.ip:
            return False
        nearby = self.file.read(target, min(part.end - target, _MAX_PROLOGUE_BYTES))
        return any((table - target).to_bytes(8, "little", signed=True) in nearby for table in self.offset_tables)

    def reads_offset_table(self, instruction: Instruction) -> bool:
        slot = instruction.memory_displacement
        return instruction.is_ip_rel_memory_operand and any(
            each.address <= slot < each.end for each in self._offset_sections
        )

    def import_in(self, instruction: Instruction) -> str:
        """The name of the import whose slot it reads, or nothing."""
        return self.import_name(instruction.memory_displacement) if instruction.is_ip_rel_memory_operand else ""

    def callee_name(self, address: int) -> str:
        slot = self.import_slot(address)
        return self.names.get(address, "") if slot is None else self.import_name(slot)

    def may_return_from(self, call: Instruction) -> bool:
        """Like `never_returns`, a belief. The call may go through the GOT, or be one of the large code model."""
        call = self.references.plain_forms(call.ip).get(call.ip, call)
        if self.reads_offset_table(call):  # Any other word may change.
            callee = self.relocations.binding_at(call.memory_displacement) or 0
            return not (_is_final(self.import_in(call)) or self.never_returns(callee))
        return not self.never_returns(call.near_branch_target)

    def instructions_of(self, part: Part) -> Sequence[Instruction]:
        return self.isa.decode(self.file.read(part.start, part.end - part.start), part.start)

    def jumps_out_of(self, address: int) -> set[int]:
        """Where the direct jumps that leave the part at `address` go."""
        targets = self._direct_targets(address, (Kind.JUMP, Kind.BRANCH))
        return {target for target in targets if self.part_at(target) is not self.part_at(address)}

    def callees_of(self, address: int) -> set[int]:
        distant = (
            each for each in self.references.plain_forms(address).values() if self.isa.KIND[each.code] == Kind.CALL
        )
        return self._direct_targets(address, (Kind.CALL,)) | {each.near_branch_target for each in distant}

    def _direct_targets(self, address: int, kinds: tuple[Kind, ...]) -> set[int]:
        instructions = self.instructions_of(part) if (part := self.part_at(address)) else []
        return {each.near_branch_target for each in instructions if self.isa.KIND[each.code] in kinds}

    def _import_slot(self, address: int) -> int | None:
        return None if self.part_at(address) else self.reader.stub_slot(address)

    def _never_returns(self, address: int, depth: int = 0) -> bool:
        """A belief, not a proof: after such a call, moved code continues in the old code."""
        slot, part = self.import_slot(address), self.part_starting_at(address)
        if slot and _is_final(self.import_name(slot)):
            return True
        if not part or part.end - address > _MAX_CALLEE_BYTES or depth > _MAX_CALLEE_DEPTH:
            return False
        instructions = self.instructions_of(part)
        kinds = {self.isa.KIND[instruction.code] for instruction in instructions}
        if (
            kinds & {Kind.RETURN, Kind.INDIRECT_JUMP, Kind.INVALID}
            or self.isa.KIND[instructions[-1].code] == Kind.PLAIN
        ):
            return False
        return all(self.never_returns(target, depth + 1) for target in self.jumps_out_of(address))

    def _read_debug_frames(self) -> tuple[list[Frame], str]:
        try:
            return read_debug_frames(self.frames_file, self.eh_frame), ""
        except DwarfError as error:
            return [], str(error)

    def _find_parts(self, symbols: list[Symbol]) -> list[Part]:
        """Ranges that overlap others are left out, and so stay as they are."""
        frames = self.eh_frame.frames
        starts = [frame.start for frame in frames]
        bare = set()
        for _, start, size in () if any(map(embeds_an_engine, {self.file, self.symbol_file})) else symbols:
            position = bisect_right(starts, start + size - 1)
            if size and not (position and frames[position - 1].end > start):
                bare.add(Part(start, start + size, None))
        parts = sorted([*(Part(frame.start, frame.end, frame) for frame in frames), *bare], key=lambda part: part[:2])
        sections = [section for section in self.file.code_sections if not section.name.startswith((".plt", ".iplt"))]
        return [
            part
            for part in _without_overlaps(parts)
            if any(section.address <= part.start and part.end <= section.end for section in sections)
        ]


def _is_final(name: str) -> bool:
    return name in _NEVER_RETURNS or (name.startswith("_ZSt") and "__throw_" in name)


def _without_overlaps(parts: list[Part]) -> list[Part]:
    kept, reach = [], 0
    for part, following in pairwise([*parts, Part(1 << 64, 0, None)]):
        if reach <= part.start and part.end <= following.start:
            kept.append(part)
        reach = max(reach, part.end)
    return kept
