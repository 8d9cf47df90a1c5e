"""mold makes every symbol local that a program does not export."""

from debugging import builds
from debugging.builds import gdb, run


def test_a_backtrace_ends_at_a_main_that_was_local(tmp_path):
    build = builds.optimized(builds.compiled(tmp_path, "gcc -O2 -g -fuse-ld=mold"))
    assert " t main\n" in run("nm", build.original)
    last_frame, place = gdb(build.optimized, [9, -20], "run", "bt -1", "info symbol $pc").splitlines()[-2:]
    assert " in main (" in last_frame and ".hotfold." in place
