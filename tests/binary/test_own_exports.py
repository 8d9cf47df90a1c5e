"""A library's calls to the functions that it exports."""

import pytest
from iced_x86 import Code, Decoder
from rewriting import build_text, moved_code, tool

import hotfold
from hotfold.binary.formats.elf.reader import ElfFile
from hotfold.binary.verify import Verifier

LIBRARY = """
    long sink;
    long price(long n) { return n * 100 + n / 7; }
    long with_frame(long n) { volatile long own[4] = {n}; return sink += own[0] % 5; }
    long forward(long n) { return with_frame(n + 1); }
    long total(void) {
        long sum = 0;
        for (long n = 0; n < 50000; n++) sum += price(n) + with_frame(n) + forward(n);
        return sum;
    }
"""
HOST = """
    #include <stdio.h>
    #include <sys/mman.h>
    long price(long), total(void);
    int main(int count, char **words) {
        if (count > 1) mprotect((void *)((long)price & -4096), 8192, 7), *(volatile int *)price = 0xc3c031;
        printf("%ld", total());
    }
"""


class Library:
    def __init__(self, folder, flags=""):
        self.original = build_text(folder / "libown.so", LIBRARY, f"gcc -O2 -shared -fPIC {flags}")
        self.host = build_text(folder / "host", HOST, f"gcc -O2 -L{folder} -lown")
        self.output = folder / "fast" / "libown.so"
        self.output.parent.mkdir()

    def optimize(self, **settings):
        training = ["env", f"LD_LIBRARY_PATH={self.original.parent}", "LD_PRELOAD={}", self.host]
        result = hotfold.optimize(self.original, self.output, training, settings=hotfold.Settings(**settings))
        assert not result.declined
        return result

    def printed(self, *words, **variables):
        """With the original and with the output, which must agree."""
        folders = self.original.parent, self.output.parent
        (text,) = {tool(self.host, *words, env={"LD_LIBRARY_PATH": each, **variables}) for each in folders}
        return text


@pytest.mark.parametrize("flags", ["", "-Wl,-z,now", "-fno-plt", "-fcf-protection -Wl,-z,ibtplt", "-fuse-ld=gold"])
def test_they_are_promoted_and_can_still_be_interposed(flags, tmp_path):
    library = Library(tmp_path, flags)
    changes = library.optimize(promote_exports=True).changes
    assert changes["calls_promoted"] == 4 and changes["calls_inlined"] >= 1
    assert any(line.startswith("cmp QWORD PTR [rip") for line in moved_code(library.output, "forward"))
    results = {library.printed()}
    for name in ("price", "with_frame"):
        other = build_text(tmp_path / f"{name}.so", f"long {name}(long n) {{ return 1; }}", "gcc -shared -fPIC")
        results.add(library.printed(LD_PRELOAD=other))
    assert len(results) == 3


def test_by_default_a_patch_by_another_file_sees_them(tmp_path):
    library = Library(tmp_path)
    assert not library.optimize().changes.get("calls_promoted")
    assert library.printed("patch") != library.printed()


def test_the_verifier_catches_a_test_of_another_slot(tmp_path):
    library = Library(tmp_path)
    library.optimize(promote_exports=True)
    old, new = ElfFile.open(library.original), ElfFile.open(library.output)
    hot = new.section(".hotfold.hot")
    tests = [each for each in Decoder(64, new.contents(hot), ip=hot.address) if each.code == Code.CMP_RM64_R64]
    assert len(tests) >= 4
    for each in tests:
        damaged = bytearray(new.data)
        damaged[new.file_offset(each.next_ip - 4)] ^= 8
        assert Verifier(old, ElfFile("damaged", bytes(damaged))).failures()
