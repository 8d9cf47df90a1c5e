"""The verifier can fail: every seeded fault is caught, and named."""

import re

import pytest
from assembly import assembled, framed
from iced_x86 import Decoder, Mnemonic, OpKind
from module_graph import imports_by_module
from rewriting import Trained, build, sections, symbols, tool

import hotfold
from hotfold.binary.arch.x86.instructions import nops
from hotfold.binary.formats.address_map import COPIED, FILLER, read_map
from hotfold.binary.formats.elf.format import SHT_DYNSYM
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.formats.unwind.eh_frame import read_frames
from hotfold.binary.formats.unwind.encoding import Cursor
from hotfold.binary.verify import Verifier

_MOST_FAULTS = 25  # Of one kind, spread over the code.


class Subject:
    def __init__(self, folder, source, command):
        self.trained = Trained(build(folder / "program", source, command))
        self.output, _ = self.trained.optimize()
        self.old, self.new = ElfFile.open(self.trained.program), ElfFile.open(self.output)
        hot = self.new.section(".hotfold.hot")
        decoder = Decoder(64, self.new.contents(hot), ip=hot.address)
        code = [(each, decoder.get_constant_offsets(each)) for each in decoder]
        self._rows = read_map(self.new).rows
        code = [(each, offsets) for each, offsets in code if self._kind_of(each) != FILLER]
        self.code = [(each, offsets) for each, offsets in code if each.mnemonic not in (Mnemonic.NOP, Mnemonic.INT3)]

    def _kind_of(self, instruction):
        return self._rows[self._rows[:, 0].searchsorted(instruction.ip, side="right") - 1, 2]

    def is_copied(self, instruction):
        return self._kind_of(instruction) == COPIED

    def flipped(self, address, mask):
        return address, bytes([self.new.read(address, 1)[0] ^ mask])

    def damaged(self, address, data):
        offset = self.new.file_offset(address)
        return self.new.data[:offset] + data + self.new.data[offset + len(data) :]

    def assert_all_caught(self, faults):
        assert faults
        for address, data in faults[:: len(faults) // _MOST_FAULTS + 1]:
            failures = Verifier(self.old, ElfFile("damaged", self.damaged(address, data))).failures()
            assert failures, f"{data.hex()} at {address:#x} went unnoticed"


@pytest.fixture(
    scope="module",
    params=[
        ("tour.cpp", "g++ -O2"),
        ("tour.cpp", "clang++-22 -O2 -no-pie -fno-pie"),
        ("interpreters.c", "gcc -O2"),
    ],
    ids=str,
)
def subject(request, tmp_path_factory):
    return Subject(tmp_path_factory.mktemp("verifier"), *request.param)


def test_an_untouched_output_passes(subject):
    assert hotfold.verify(subject.trained.program, subject.output).functions_verified >= 5


def test_flipped_conditions(subject):
    branches = [each for each, _ in subject.code if each.is_jcc_short_or_near]
    subject.assert_all_caught([subject.flipped(each.ip + each.is_jcc_near, 1) for each in branches])
    subject.assert_all_caught(
        [subject.flipped(each.ip + each.is_jcc_near, 8) for each in branches if subject.is_copied(each)]
    )


def test_wrong_targets(subject):
    start, _ = symbols(subject.output)["main"]
    near = [each for each, _ in subject.code if each.near_branch_target and each.len >= 5]
    subject.assert_all_caught(
        [
            (each.next_ip - 4, (start - each.next_ip).to_bytes(4, "little", signed=True))
            for each in near
            if each.near_branch_target != start
        ]
    )
    subject.assert_all_caught(
        [(each.ip + 1, b"\xfe") for each, _ in subject.code if each.is_jcc_short or each.is_jmp_short]
    )


def test_wrong_constants(subject):
    """Added ones are only raised: a test of an index against a lower bound would still be right."""
    subject.assert_all_caught(
        [
            (each.ip + offsets.immediate_offset, bytes([each.immediate(each.op_count - 1) + 1 & 255]))
            for each, offsets in subject.code
            if offsets.has_immediate and not each.near_branch_target and each.immediate(each.op_count - 1) & 127 != 127
        ]
    )


def test_wrong_registers(subject):
    between_registers = [
        each for each, _ in subject.code if each.op_count == 2 and each.op0_kind == each.op1_kind == OpKind.REGISTER
    ]
    subject.assert_all_caught(
        [subject.flipped(each.next_ip - 1, mask) for each in between_registers if each.len <= 3 for mask in (1, 8)]
    )


def test_wrong_displacements(subject):
    subject.assert_all_caught(
        [
            subject.flipped(each.ip + offsets.displacement_offset, 8)
            for each, offsets in subject.code
            if offsets.has_displacement
        ]
    )


def test_dropped_instructions(subject):
    subject.assert_all_caught([(each.ip, nops(each.len)) for each, _ in subject.code if subject.is_copied(each)])


def test_wrong_table_entries(subject):
    tables = subject.new.section(".hotfold.tables")
    subject.assert_all_caught(
        [subject.flipped(tables.address + offset, 0x80) for offset in range(1, min(tables.size, 24), 8)]
    )


def test_wrong_unwind_rows(subject):
    frames = read_frames(subject.new)
    data = subject.new.contents(subject.new.section(".eh_frame"))
    moved = [frame for frame in frames.frames if frame.start >= subject.old.image_end]
    rows = [
        frames.address + data.index(frame.instructions, frame.offset) + match.start()
        for frame in moved
        for match in re.finditer(rb"[\x41-\x7f]\x0e[\x08-\x7f]", frame.instructions)
    ]
    subject.assert_all_caught([subject.flipped(row + 2, 0x40) for row in rows])
    subject.assert_all_caught([(row, bytes([subject.new.read(row, 1)[0] - 1])) for row in rows])
    subject.assert_all_caught([subject.flipped(subject.new.section(".eh_frame_hdr").end - 8, 1)])


def test_an_unwind_row_that_starts_one_instruction_late(tmp_path):
    trained = assembled(tmp_path, subject=framed("inc edi; mov eax, edi; add eax, 7"))
    new = ElfFile.open(trained.optimize(only=["subject"], sink_prologues=False)[0])
    frame = next(each for each in read_frames(new).frames if each.start == new.section(".hotfold.hot").address)
    first, second = (match.start() for match in re.finditer(rb"[\x41-\x7f]\x0e", frame.instructions))
    rows = bytearray(frame.instructions)
    rows[first] += 2
    rows[second] -= 2
    start = new.data.index(frame.instructions, new.section(".eh_frame").offset + frame.offset)
    damaged = ElfFile("damaged", new.data[:start] + rows + new.data[start + len(rows) :])
    (failure,) = Verifier(ElfFile.open(trained.program), damaged).failures()
    assert "unwind state differs" in failure.cause


def test_a_tail_call_through_the_got_needs_no_handler(tmp_path):
    """The exception table does not cover the jump, and the PLT stub has none."""
    table = '.pushsection .gcc_except_table, "a"; .Ltable: .byte 255, 255, 1, 0; .popsection'
    body = f".cfi_personality 3, __gcc_personality_v0; .cfi_lsda 3, .Ltable; {table}; neg edi; jmp abs@PLT"
    assert assembled(tmp_path, "-no-pie", subject=body).optimize(only=["subject"])[1].changes["plt_calls_bypassed"]


def test_code_may_run_off_its_end_into_other_unwind_rules(tmp_path):
    trap = ".cfi_endproc; .cfi_startproc; .cfi_def_cfa_offset 96; ud2"
    trained = assembled(tmp_path, subject=f"mov eax, edi; test edi, edi; js 1f; ret; 1: mov [0], eax; {trap}")
    assert trained.optimize(only=["subject"])[1].functions_rewritten == 1


def test_wrong_landing_pads_and_actions(tmp_path):
    subject = Subject(tmp_path, "tour.cpp", "g++ -O2")
    subject.output, _ = subject.trained.optimize(split="none", only=["thrower"])
    subject.new = ElfFile.open(subject.output)
    table = subject.new.section(".hotfold.except")
    pads = re.finditer(rb"\xff\xff\x01.", subject.new.contents(table))  # No types, so the ranges come next.
    cursor, faults = Cursor(subject.new.contents(table)[next(pads).end() :]), []
    while cursor.position < table.size - 4:
        cursor.uleb(), cursor.uleb()
        faults.append(subject.flipped(table.address + 4 + cursor.position, 2))
        cursor.uleb()
        faults.append(subject.flipped(table.address + 4 + cursor.position, 1))
        cursor.uleb()
    subject.assert_all_caught([*faults[:4], subject.flipped(table.address + 2, 0x10)])


@pytest.fixture(scope="module")
def faulting(tmp_path_factory):
    return Subject(tmp_path_factory.mktemp("faulting"), "faulting_stores.cpp", "g++ -O2 -fnon-call-exceptions")


def test_a_move_that_only_a_handler_reads_is_kept(faulting):
    output, result = faulting.trained.optimize()
    assert result.changes["branches_settled"] and tool(output) == "44 11 22 "


def test_dropped_moves_that_only_a_handler_reads(faulting):
    moves = [each for each, _ in faulting.code if f"{each:i}" in ("mov ebx,0Bh", "mov ebx,16h", "mov ebx,2Ch")]
    assert len(moves) >= 3
    faulting.assert_all_caught([(each.ip, nops(each.len)) for each in moves])


@pytest.fixture(scope="module")
def distances(tmp_path_factory):
    return Trained(build(tmp_path_factory.mktemp("distances") / "program", "stored_distances.c", "gcc -O2 -rdynamic"))


def test_pointers_that_can_be_made_in_another_way(distances, monkeypatch, tmp_path):
    careless = frozenset(symbols(distances.program)[name][0] for name in ("by_distance", "by_movabs", "exported"))
    monkeypatch.setattr("hotfold.binary.rewrite.redirectable", lambda program, functions: careless)
    settings = hotfold.Settings(redirect_pointers=True)
    result = hotfold.optimize(distances.program, tmp_path / "out", profiles=[distances.profile], settings=settings)
    distances.check(tmp_path / "out")
    assert {each.name for each in result.declined if "failed the check" in each.reason} == {"by_distance", "by_movabs"}
    assert result.changes["pointers_redirected"] == 1


def test_an_export_that_became_absolute(distances):
    output, _ = distances.optimize(redirect_pointers=True)
    old, new = ElfFile.open(distances.program), ElfFile.open(output)
    table = new.symbol_table(SHT_DYNSYM)[0]
    row = table["value"].tolist().index(symbols(output)["exported"][0])
    assert table["value"][row] >= old.image_end
    field = new.file_offset(new.section(".dynsym").address) + row * table.itemsize + 6
    damaged = ElfFile("damaged", new.data[:field] + b"\xf1\xff" + new.data[field + 2 :])
    assert ["became absolute" in each.cause for each in Verifier(old, damaged).failures()] == [True]


def test_changes_to_the_old_image(subject):
    start, size = symbols(subject.trained.program)["main"]
    rodata, dynamic = subject.new.section(".rodata"), subject.new.section(".dynamic")
    relocations = subject.new.section(".rela.dyn")
    places = start, start + 1, start + size - 1, rodata.address + 4, dynamic.address + 8, relocations.address + 16
    subject.assert_all_caught([subject.flipped(address, 0x10) for address in places])


def test_loosened_permissions(subject):
    headers = subject.new.loads[0].address + 64
    guarded = [number for number, each in enumerate(subject.new.segments) if each.type in (1, 0x6474E551)]
    subject.assert_all_caught([(headers + 56 * number + 4, b"\x07") for number in guarded])


def test_misplaced_headers(subject):
    headers = subject.new.loads[0].address + 64
    subject.assert_all_caught([subject.flipped(headers + 16, 16), subject.flipped(headers + 56 + 8, 1)])


def test_the_command_names_the_function_and_address(subject, cli, tmp_path):
    name = "catcher" if "catcher" in symbols(subject.output) else "by_switch"
    start, size = symbols(subject.output)[name]
    branch = next(each for each, _ in subject.code if each.is_jcc_short_or_near and start <= each.ip < start + size)
    (tmp_path / "bad").write_bytes(subject.damaged(*subject.flipped(branch.ip + branch.is_jcc_near, 8)))
    error = cli("verify", subject.trained.program, tmp_path / "bad", status=1).stderr
    assert f"in {name}," in error and f"{branch.ip:#x}" in error


def test_other_files_are_refused(tour, processes, cli):
    output, _ = tour.optimize()
    assert "was not made from" in cli("verify", processes, output, status=1).stderr
    assert "not written by hotfold" in cli("verify", tour.program, tour.program, status=1).stderr
    assert "counting copy" in cli("verify", tour.program, tour.counting, status=1).stderr


def test_optimize_declines_what_a_faulty_pass_made(tour, monkeypatch, tmp_path):
    def faulty(function, **given):
        if function.name == "choose":
            next(block for block in function.blocks if len(block.successors) == 2).condition ^= 1

    monkeypatch.setattr("hotfold.binary.passes.pipeline.align_code", faulty)
    result = hotfold.optimize(tour.program, tmp_path / "out", profiles=[tour.profile])
    assert [each.name for each in result.declined if "failed the check" in each.reason] == ["choose"]
    assert symbols(tmp_path / "out")["choose"][0] < sections(tmp_path / "out")[".hotfold.hot"].sh_addr
    tour.check(tmp_path / "out")


def test_it_shares_only_readers_with_the_optimizer():
    readers = "address_map elf.format elf.reader elf.relocations elf.symbols"
    readers += " unwind.eh_frame unwind.encoding unwind.exceptions unwind.cfi"
    readers += " dwarf.frames dwarf.sections elf.mini_debug"
    target = "instruction_set kinds needed operations reader symbolic target targets terms"
    shared = {
        other.removeprefix("hotfold.binary.")
        for module, imported in imports_by_module().items()
        for other in imported
        if module.startswith("hotfold.binary.verify") and re.match(r"hotfold\.binary\.(?!verify)", other)
    }
    assert shared == {*(f"formats.{name}" for name in readers.split()), *(f"arch.{name}" for name in target.split())}
