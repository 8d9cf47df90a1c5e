"""Room for more program headers, in files that depend on what lies at their start."""

import shutil
from dataclasses import replace

import pytest
from rewriting import Trained, behaviour, build, build_text, sections, stripped, tool

import hotfold
from hotfold.binary.formats.elf import headroom
from hotfold.binary.formats.elf.reader import ElfFile

STRIPPERS = ["strip", "objcopy", "eu-strip", "llvm-strip-22"]
LLD = "clang-22 -fuse-ld=lld"


def place_of_headers(path):
    file = ElfFile.open(path)
    if section := file.section(".hotfold.headers"):
        return "above" if section.address > file.section(".bss").address else "last page"
    return "below" if file.section(".hotfold.old.header") else "in place"


def check_stripped(trained, output, tmp_path):
    for stripper in STRIPPERS:
        copy = shutil.copy(output, tmp_path / "packaged")
        assert behaviour(stripper, copy) == (0, b"", b"")
        trained.check(copy)


@pytest.mark.parametrize(
    ("command", "place"),
    [
        ("gcc", "in place"),
        ("gcc -no-pie -fno-pie", "in place"),
        ("gcc -static-pie -Wl,-z,nocombreloc", "in place"),
        ("gcc -static", "last page"),
        ("gcc -DDISTANCE_OUT", "last page"),
        ("gcc -DDISTANCE_OUT -DTAIL=8 -fuse-ld=gold", "last page"),
        ("gcc -DCODE_IN -fuse-ld=mold", "last page"),
        ("gcc -DCODE_IN -no-pie -fno-pie", "last page"),
        ("gcc -DPOINTER_IN", "last page"),
        ("gcc -DPOINTER_IN -no-pie -fno-pie", "last page"),
        (f"{LLD} -DDISTANCE_IN", "last page"),
        (f"{LLD} -DDISTANCE_OUT -DTAIL=3500 -no-pie", "below"),
    ],
)
def test_a_program_finds_its_headers_and_notes(command, place, tmp_path):
    trained = Trained(stripped(build(tmp_path / "introspect", "introspect.c", f"{command} -O2")))
    assert trained.expected[()][1].startswith(b"table 1, count 1, entry 1\n")
    output, _ = trained.optimize()
    assert place_of_headers(output) == place
    check_stripped(trained, output, tmp_path)


def test_headers_go_above_the_image_as_a_last_resort(tmp_path):
    trained = Trained(build(tmp_path / "introspect", "introspect.c", f"{LLD} -O2 -DDISTANCE_OUT -DTAIL=3500"))
    output, result = trained.optimize()
    assert place_of_headers(output) == "above"
    assert any("Linux 5.18" in note for note in result.notes)


def test_patchelf_takes_a_file_with_a_new_first_page(tmp_path):
    source = """
        __asm__(".pushsection .note.own,\\"a\\",@note; .long 0, 0, 1; .popsection");
        __attribute__((used, retain, aligned(4096))) const char tail[3500] = {1};
        int main(void) { return __builtin_printf("plain") < 0; }
    """
    trained = Trained(build_text(tmp_path / "plain", source, f"{LLD} -O2 -no-pie"))
    output, _ = trained.optimize()
    assert place_of_headers(output) == "below"
    tool("patchelf", "--add-needed", "libm.so.6", output)
    trained.check(output)


@pytest.mark.parametrize(
    ("body", "place"),
    [
        ("return 0;", "below"),
        ("return first_note(&__ehdr_start) != 4;", "last page"),
        ("return first_note(header) != 4;", "last page"),
    ],
)
def test_a_static_program_gets_a_new_first_page_unless_it_counts_from_its_header(body, place, tmp_path):
    source = f"""
        #include <elf.h>
        extern const Elf64_Ehdr __ehdr_start;
        static const Elf64_Ehdr *volatile header = {"&__ehdr_start" if "header" in body else 0};
        __attribute__((noipa)) int first_note(const Elf64_Ehdr *image) {{
          const Elf64_Phdr *each = (const void *)image + image->e_phoff;
          while (each->p_type != PT_NOTE) each++;
          return *(const int *)((const void *)image + each->p_offset);
        }}
        int main(void) {{ {body} }}
    """
    trained = Trained(build_text(tmp_path / "plain", source, "gcc -O2 -static -fno-pie"))
    output, result = trained.optimize()
    assert place_of_headers(output) == place
    assert any("eu-strip" in note for note in result.notes) == (place != "below")
    for stripper in STRIPPERS if place == "below" else ["strip"]:
        tool(stripper, output)
        trained.check(output)


def test_a_number_that_straddles_two_words_is_no_pointer(tmp_path):
    source = "const int table[] = {%d << 8, 1 << 30, -1}; int main(int count) { return !table[count]; }"
    note = sections(build_text(tmp_path / "plain", source % 1, "gcc -O2 -no-pie"))[".note.ABI-tag"].sh_addr
    output, _ = Trained(build_text(tmp_path / "plain", source % note, "gcc -O2 -no-pie")).optimize()
    assert place_of_headers(output) == "in place"


def library_and_host(tmp_path, extra, command):
    source = f"int triple(int x) {{ return x > 9 ? x : 3 * x; }}\n{extra}"
    library = build_text(tmp_path / "libtriple.so", source, f"{command} -O2 -shared -fPIC")
    host = "int triple(int); int main(void) { return triple(2) - 6; }"
    return library, build_text(tmp_path / "host", host, f"gcc -L{tmp_path} -ltriple")


@pytest.mark.parametrize(("command", "place"), [(LLD, "last page"), (f"{LLD} -DTAIL=3500", "above")])
def test_a_library_keeps_the_symbol_of_its_interpreter(command, place, tmp_path):
    extra = """
        __attribute__((section(".interp"))) const char interpreter[] = "/lib64/ld-linux-x86-64.so.2";
        #ifdef TAIL
        __attribute__((aligned(4096))) const char tail[TAIL] = {1};
        #endif
    """
    library, host = library_and_host(tmp_path, extra, command)
    (tmp_path / "new").mkdir()
    output = tmp_path / "new" / library.name
    hotfold.optimize(library, tmp_path / "output", ["env", f"LD_LIBRARY_PATH={tmp_path}", host])
    assert place_of_headers(tmp_path / "output") == place
    assert sections(tmp_path / "output")[".interp"].sh_addr == sections(library)[".interp"].sh_addr
    for step in ["true", *STRIPPERS, "patchelf --add-needed libm.so.6"]:
        shutil.copy(tmp_path / "output", output)
        tool(*step.split(), output)
        tool(host, env={"LD_LIBRARY_PATH": str(output.parent)})


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-DDISTANCE_OUT", "may hold distances"),
        ("-DCODE_IN", "the code at"),
        ("-DCODE_IN -no-pie -fno-pie", "the code at"),
        ("-DPOINTER_IN", "a relocation"),
        ("-DPOINTER_IN -no-pie -fno-pie", "the data at"),
        ("-DDISTANCE_IN", "the data at"),
    ],
)
def test_the_verifier_catches_a_writer_that_slides_them(flags, cause, monkeypatch, tmp_path):
    trained = Trained(build(tmp_path / "introspect", "introspect.c", f"gcc -O2 {flags}"))
    monkeypatch.setattr("hotfold.binary.link.linker.is_referenced", lambda *_: False)
    monkeypatch.setattr(headroom, "_PLAIN_NOTES", {*headroom._PLAIN_NOTES, (b"Own", 9)})
    with pytest.raises(hotfold.HotfoldError, match=cause):
        trained.optimize()


def test_the_verifier_catches_relocations_that_are_torn_apart(monkeypatch, tmp_path):
    trained = Trained(build(tmp_path / "introspect", "introspect.c", "gcc -O2 -static-pie -Wl,-z,nocombreloc"))
    whole_table = headroom._whole_table
    monkeypatch.setattr(headroom, "_whole_table", lambda *arguments: whole_table(*arguments)[:1])
    with pytest.raises(hotfold.HotfoldError, match=r"torn apart|relocation"):
        trained.optimize()


def test_the_verifier_catches_a_wrong_header_below_a_new_page(tmp_path):
    program = build(tmp_path / "introspect", "introspect.c", f"{LLD} -O2 -DDISTANCE_OUT -DTAIL=3500 -no-pie")
    output, _ = Trained(program).optimize()
    old, new = ElfFile.open(program), ElfFile.open(output)
    offset, header = new.file_offset(old.loads[0].address), replace(old.header, phnum=1).pack()
    output.write_bytes(new.data[:offset] + header + new.data[offset + len(header) :])
    with pytest.raises(hotfold.HotfoldError, match="old ELF header"):
        hotfold.verify(program, output)


def test_sframe_is_dropped_with_a_note(tmp_path):
    program = build(tmp_path / "introspect", "introspect.c", "gcc -O2 -Wa,--gsframe")
    output, result = Trained(program).optimize()
    assert ".sframe" in sections(program) and "GNU_SFRAME" in tool("readelf", "-lW", program)
    assert ".sframe" not in sections(output) and "GNU_SFRAME" not in tool("readelf", "-lW", output)
    assert any(".sframe" in note for note in result.notes)


def test_a_distance_that_equals_a_notes_address_is_no_pointer_to_it(tmp_path):
    source = """
        char large[5 << 20];
        int main(void) {
            char *far;
            asm("lea DISTANCE(%%rip), %0" : "=r"(far));
            return !__builtin_printf("%d", far > large);
        }
    """
    draft = build_text(tmp_path / "draft", source.replace("DISTANCE", "0x400000"), "gcc -O2 -no-pie")
    note = sections(draft)[".note.gnu.build-id"].sh_addr
    program = build_text(tmp_path / "program", source.replace("DISTANCE", hex(note)), "gcc -O2 -no-pie")
    output, _ = Trained(program).optimize()
    assert sections(output)[".note.gnu.build-id"].sh_addr > sections(program)[".note.gnu.build-id"].sh_addr == note
