"""Programs that read their own debug data."""

import re

from rewriting import Trained, behaviour, build_text, reasons, symbols

SOURCE = """#include <stdlib.h>
static inline void put(volatile char *bytes, int at) { bytes[at] = 1; }
__attribute__((noinline)) void mark(char *bytes, int at) { put(bytes, at), put(bytes, 0); }
int main(int count, char **words) { char *bytes = malloc(9); mark(bytes, count + 7); free(bytes); }
"""


def test_a_sanitizer_reports_the_same_places(tmp_path):
    trained = Trained(build_text(tmp_path / "marks", SOURCE, "gcc -O2 -g -fsanitize=address"))
    copies = trained.program, trained.counting, trained.optimize()[0]
    reports = [re.findall(rb" in (\w+ \S*marks\.c:\d+)", behaviour(each, "overrun")[2]) for each in copies]
    assert len(reports[0]) >= 3 and reports[1] == reports[2] == reports[0]
    assert all(symbols(each)["mark"] > symbols(trained.program)["mark"] for each in copies[1:])


def test_old_dwarf_that_the_program_reads_stays_with_its_code(tmp_path):
    other = tmp_path / "reader.s"
    other.write_text('.section .rodata\n.asciz ".debug_line"\n.section .note.GNU-stack\n')
    trained = Trained(build_text(tmp_path / "marks", SOURCE, f"gcc -O2 -gdwarf-2 -static {other}"))
    output, result = trained.optimize()
    assert symbols(output)["mark"] == symbols(trained.counting)["mark"] == symbols(trained.program)["mark"]
    assert "its own debug data" in reasons(result)["mark"]
