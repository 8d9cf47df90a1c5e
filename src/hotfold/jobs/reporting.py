"""`report`."""

from hotfold.binary.program import Program
from hotfold.binary.program.selection import Selection
from hotfold.binary.rewrite import rewrite
from hotfold.binary.settings import Settings
from hotfold.binary.summary.concentration import concentration
from hotfold.binary.summary.page_data import page_data
from hotfold.binary.summary.results import Optimized
from hotfold.binary.summary.totals import summarize
from hotfold.binary.weights import match_profiles
from hotfold.report.binary_page import binary_page
from hotfold.support.files import Paths, StrPath, check_output, path_list, write_output
from hotfold.support.progress import Progress, silent


def write_report(
    binary: StrPath,
    profiles: Paths,
    output: StrPath,
    *,
    settings: Settings | None = None,
    debug_file: StrPath | None = None,
    progress: Progress = silent,
) -> Optimized:
    """Write one HTML page on what `optimize` would do, and return what it would return."""
    profiles = path_list(profiles)
    check_output(output, [binary, *profiles, *([debug_file] if debug_file else [])])
    program = Program.open(binary, debug_file)
    matching = match_profiles(profiles, program, progress)
    rewritten = rewrite(program, matching.profile, settings or Settings(), Selection(), progress, with_debug_data=False)
    result = summarize(program, matching, rewritten)
    page = binary_page(str(binary), result, page_data(rewritten), concentration(program, rewritten.functions))
    write_output(output, page.encode())
    return result
