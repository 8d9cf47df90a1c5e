"""The rule for the entry point: code before the old one may only advise the kernel to use huge pages for moved code."""

from hotfold.binary.verify.failure import Mismatch
from hotfold.binary.verify.files import Files


def check_start(files: Files) -> None:
    old, new = files.old.header.entry, files.new.header.entry
    if old == new:
        return
    first = files.new_code.first_of(new).ip
    pages, target = files.target.proof_steps.advice_given(files.new_code.following(first)) or (range(0), 0)
    is_moved_code = any(
        files.old_end <= load.address <= min(pages.start, new) and pages.stop <= load.end for load in files.new.loads
    )
    if target != old or not is_moved_code or not files.is_executable(new):
        raise Mismatch(f"the code at the new entry point, {new:#x}, does more than give advice and go to the old")
