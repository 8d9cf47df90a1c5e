"""`verify` on outputs that `strip`, `objcopy` or `patchelf` changed afterwards."""

import json
import shutil

import pytest
from rewriting import Trained, behaviour, build, build_text, sections, symbols, tool

import hotfold
from hotfold import HotfoldError
from hotfold.binary.formats.elf import format as elf
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.verify import Verifier

OLD_PATH = "/the/folder/in/which/it/was/built"
LOADER, LIBC = "/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2", "/usr/lib/x86_64-linux-gnu/libc.so.6"
STRIPPING = ["strip", "strip --strip-debug", "eu-strip", "llvm-strip-22", "objcopy --add-gnu-debuglink=/etc/passwd"]
PATCHING = {
    "patchelf --set-rpath /short": f"Its RUNPATH is /short; the original has {OLD_PATH}.",
    f"patchelf --set-rpath {OLD_PATH * 9}": "Its RUNPATH is /the/",
    "patchelf --remove-rpath": "Its RUNPATH is gone",
    f"patchelf --set-interpreter {LOADER}": f"Its interpreter is {LOADER};",
    "patchelf --add-needed libm.so.6": "Its NEEDED is libm.so.6, libc.so.6;",
    f"patchelf --replace-needed libc.so.6 {LIBC}": f"Its NEEDED is {LIBC};",
    "strip; patchelf --add-needed libm.so.6": "libm.so.6",
    "patchelf --add-needed libm.so.6; strip": "libm.so.6",
}
BOTH = "strip; patchelf --add-needed libm.so.6"


def packaged(output, steps):
    copy = shutil.copy(output, output.with_name("packaged"))
    for step in steps.split(";"):
        tool(*step.split(), copy)
    return copy


def damage(path, address, mask=0x10):
    data, offset = bytearray(path.read_bytes()), ElfFile.open(path).file_offset(address)
    data[offset] ^= mask
    path.write_bytes(data)


@pytest.fixture(scope="module", params=["gcc -g", "gcc -no-pie -rdynamic", "clang-22 -fuse-ld=lld"])
def subject(request, tmp_path_factory):
    command = f"{request.param} -O2 -Wl,-rpath,{OLD_PATH},--enable-new-dtags"
    trained = Trained(build(tmp_path_factory.mktemp("repackaged") / "program", "interpreters.c", command))
    return trained, *trained.optimize()


def test_each_step_is_verified_and_what_it_changed_is_said(subject):
    trained, output, result = subject
    for steps, note in {**dict.fromkeys(STRIPPING), **PATCHING}.items():
        trained.check(copy := packaged(output, steps))
        verified = hotfold.verify(trained.program, copy)
        assert verified.functions_verified == result.functions_rewritten, steps
        assert any(note in each for each in verified.notes) if note else not verified.notes, steps


def test_optimize_allows_itself_none_of_that(subject):
    trained, output, _ = subject
    for steps in ("patchelf --set-rpath /short", BOTH):
        assert Verifier(ElfFile.open(trained.program), ElfFile.open(packaged(output, steps))).failures()


@pytest.mark.parametrize("steps", ["strip", BOTH])
def test_damage_still_fails(subject, steps):
    trained, output, _ = subject
    old, new = symbols(trained.program), sections(packaged(output, steps))
    places = [symbols(output)["by_switch"][0], old["main"][0] + 1, sum(old["main"]) - 1]
    places += [new[name].sh_addr + skip for name, skip in ((".rodata", 4), (".rela.dyn", 0), (".hotfold.tables", 0))]
    places += [new[".dynsym"].sh_addr + 24, new[".eh_frame_hdr"].sh_addr + 16]
    for address in places:
        damage(copy := packaged(output, steps), address)
        with pytest.raises(HotfoldError, match="do not ship it"):
            hotfold.verify(trained.program, copy)


def test_the_loaders_tables_and_permissions_are_still_checked(subject):
    trained, output, _ = subject
    file = ElfFile.open(packaged(output, BOTH))
    table, strings = file.loads[0].address + file.header.phoff, file.section(".dynstr")
    faults = [(strings.address + file.contents(strings).index(name), 1) for name in (b"printf", b"GLIBC", b"libc.so")]
    faults += [(file.section(".gnu.version_r").address + skip, 1) for skip in (4, 16)]
    dynamic = file.segment(elf.PT_DYNAMIC)
    for offset, tag, _ in file.dynamic_entries():
        faults += [(dynamic.address + offset - dynamic.offset + 8, 8)] * (tag in (1, 12, elf.DT_RELASZ))
    for number, each in enumerate(file.segments):
        flags = table + number * elf.Segment.LAYOUT.size + 4
        faults += [(flags, elf.PF_X)] * (each.type in (elf.PT_LOAD, elf.PT_GNU_STACK))
        faults += [(flags, elf.PF_W)] * (each.type == elf.PT_LOAD and bool(each.flags & (elf.PF_X | elf.PF_W)))
    faults.remove(next(each for each in faults if each[0] == dynamic.address + 8))  # The name that patchelf added.
    for address, mask in faults:
        damage(copy := packaged(output, BOTH), address, mask)
        with pytest.raises(HotfoldError):
            hotfold.verify(trained.program, copy)


def test_patchelf_can_move_all_that_follows_the_headers(subject):
    """Otherwise version 0.19 moves the headers instead, and GNU strip then breaks the file."""
    file = ElfFile.open(subject[1])
    following = [each for each in file.sections[1:] if each.is_loaded and each.offset < file.section(".dynstr").offset]
    assert any(each.name.startswith(".hotfold.gap") for each in following)
    assert [each.name for each in following if each.type == elf.SHT_PROGBITS] == [".interp"]


def test_a_library_gets_another_name(tmp_path, cli):
    library = build_text(tmp_path / "libold.so", "int f(int x) { return x * x + 1000; }", "gcc -O2 -shared -fPIC")
    host = build_text(tmp_path / "host", "int f(int); int main(void) { return !f(2); }", f"gcc {library}")
    hotfold.optimize(library, tmp_path / "output", [host])
    copy = packaged(tmp_path / "output", "patchelf --set-soname libnew-1a2b.so")
    assert "Note: Its SONAME is libnew-1a2b.so; the original has none." in cli("verify", library, copy).stdout
    assert "libnew" in json.loads(cli("verify", library, copy, "--json").stdout)["notes"][0]


def test_the_tool_is_named_as_the_cause_where_it_broke_the_program(tmp_path):
    source = """
        #include <link.h>
        __attribute__((noipa)) long first_tag(void) { return _DYNAMIC[0].d_tag; }
        int main(void) { return first_tag() != DT_NEEDED; }
    """
    trained = Trained(build_text(tmp_path / "program", source))
    copy = packaged(trained.optimize()[0], "patchelf --add-needed libm.so.6")
    assert behaviour(copy)[0] == 1
    with pytest.raises(
        HotfoldError, match=r"matches, but a tool such as strip or patchelf .* where section '.dynamic'"
    ):
        hotfold.verify(trained.program, copy)


def test_other_steps_that_are_named_as_the_cause(subject):
    trained, output, _ = subject
    with pytest.raises(HotfoldError, match="no section headers, as after sstrip"):
        hotfold.verify(trained.program, packaged(output, "llvm-strip-22 --strip-sections"))
    if ElfFile.open(output).is_position_independent:
        with pytest.raises(HotfoldError, match=r"has grown since .* as after patchelf"):
            hotfold.verify(packaged(trained.program, "patchelf --add-needed libm.so.6"), output)


def test_strip_is_named_where_it_hides_the_headers_from_the_program(tmp_path):
    command = "clang-22 -fuse-ld=lld -O2 -DDISTANCE_OUT -DTAIL=3500"
    trained = Trained(build(tmp_path / "introspect", "introspect.c", command))
    copy = packaged(trained.optimize()[0], "strip")
    assert behaviour(copy) != trained.expected[()]
    with pytest.raises(HotfoldError, match=r"matches, but a tool such as strip .* where the ELF header was"):
        hotfold.verify(trained.program, copy)
