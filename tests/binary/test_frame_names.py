"""A program that names its own frames with `dladdr`."""

import pytest
from rewriting import Trained, behaviour, build, build_text, sections, stripped, tool

import hotfold
from hotfold.binary.formats.elf.reader import ElfFile

MODES = tuple(("x",) * count for count in range(1, 5))


@pytest.mark.parametrize(
    "command",
    [
        "gcc -O2",
        "gcc -O2 -no-pie -fno-pie -Wl,--hash-style=sysv",
        "gcc -O2 -fuse-ld=gold -Wl,--hash-style=both",
        "gcc -O2 -fuse-ld=mold",
        "clang-22 -O2 -fuse-ld=lld",
    ],
)
def test_frames_keep_their_names(command, tmp_path):
    trained = Trained(stripped(build(tmp_path / "named", "named_frames.c", f"{command} -rdynamic")), (), MODES)
    assert b" leaf " in trained.expected[MODES[2]][1]
    for settings in ({"split": "all", "redirect_pointers": True}, {}):
        output, result = trained.optimize(**settings)
        assert result.changes["calls_inlined"] and {".hotfold.names", ".hotfold.cold"} <= sections(output).keys()
    for step in ("strip", "eu-strip", "llvm-strip-22", "patchelf --add-needed libm.so.6"):
        tool(*step.split(), output)
        trained.check(output)


@pytest.mark.parametrize("style", ["gnu", "sysv"])
def test_a_library_links_and_is_interposed_as_before(style, tmp_path):
    (tmp_path / "versions").write_text("ONE { global: *; };")
    flags = f"-shared -fPIC -DLIBRARY -Wl,--hash-style={style},--version-script={tmp_path}/versions"
    library = build(tmp_path / "libnamed.so", "named_frames.c", f"gcc -O2 {flags}")
    source = "int run(int); int leaf(int *at) { return 7; } int main(int count) { return run(count); }"
    host = build_text(tmp_path / "host", source, f"gcc -L{tmp_path} -lnamed")
    (tmp_path / "new").mkdir()
    output = tmp_path / "new" / library.name
    settings = hotfold.Settings(redirect_pointers=False)
    hotfold.optimize(library, output, ["env", f"LD_LIBRARY_PATH={tmp_path}", host], settings=settings)
    assert ".hotfold.names" in sections(output)
    assert tool("nm", "-D", output) == tool("nm", "-D", library)
    assert behaviour("readelf", "-aW", output)[::2] == (0, b"")
    for linker in ("bfd", "gold", "lld", "mold"):
        command = f"clang-22 -w -fuse-ld={linker} -Wl,--fatal-warnings -L{output.parent} -lnamed"
        linked = build(tmp_path / linker, host.with_suffix(".c"), command)
        for words in MODES:
            before, after = (
                behaviour(linked, *words, env={"LD_LIBRARY_PATH": each.parent}) for each in (library, output)
            )
            assert before == after and before[0] == 0 and b" run " in before[1]


@pytest.mark.parametrize("link", ["-static", "-static -fuse-ld=gold", "-static-pie"])
def test_a_static_program_walks_as_many_frames(link, tmp_path):
    source = """
        #include <stdio.h>
        #include <unwind.h>
        static _Unwind_Reason_Code count(struct _Unwind_Context *frame, void *total) { return ++*(int *)total, 0; }
        int main(void) { int total = 0; _Unwind_Backtrace(count, &total); printf("%d", total); }
    """
    trained = Trained(build_text(tmp_path / "walk", source, f"gcc -O2 {link}"))
    assert trained.optimize()[1].executed_covered > 0.5
    trained.optimize(only=["main"])


def test_the_verifier_catches_an_alias_that_a_lookup_could_find(tmp_path):
    program = build(tmp_path / "named", "named_frames.c", "gcc -O2 -rdynamic")
    output, _ = Trained(program).optimize()
    file = ElfFile.open(output)
    table, first_alias = file.section(".gnu.hash"), sections(program)[".gnu.hash"].sh_size
    for offset, mask in ((first_alias, 2), (first_alias, 1), (first_alias - 4, 1), (table.size - 4, 1), (16, 1)):
        data = bytearray(file.data)
        data[table.offset + offset] ^= mask
        output.write_bytes(data)
        with pytest.raises(hotfold.HotfoldError, match="a lookup may find another symbol"):
            hotfold.verify(program, output)
