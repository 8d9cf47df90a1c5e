"""One input on its way to an optimized output, and to the debug file beside that."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hotfold.binary.program import Program
from hotfold.binary.program.selection import Selection
from hotfold.binary.rewrite import Rewritten, rewrite
from hotfold.binary.settings import Settings
from hotfold.binary.summary.results import Optimized
from hotfold.binary.summary.totals import summarize
from hotfold.binary.weights import MatchedProfile
from hotfold.jobs.outputs import debug_path_for, write_debug_file, write_program
from hotfold.support.files import StrPath, check_output
from hotfold.support.progress import Progress


class Rewriting:
    def __init__(
        self,
        binary: StrPath,
        output: StrPath,
        profiles: Sequence[StrPath],
        debug_file: StrPath | None,
        progress: Progress,
    ) -> None:
        """Refuses outputs that would replace an input."""
        self._binary, self._output, self._progress = binary, output, progress
        self.inputs = [binary, *profiles, *([debug_file] if debug_file else [])]
        check_output(output, self.inputs)
        self.program = program = Program.open(binary, debug_file)
        is_debug_file_found = not debug_file and program.debug_file is not program.file
        self._debug_path = debug_path_for(output) if is_debug_file_found else None
        if self._debug_path:
            check_output(self._debug_path, [*self.inputs, program.debug_file.path])

    def build(self, matching: MatchedProfile, settings: Settings, selection: Selection) -> Rewritten:
        link = self._debug_path and os.path.basename(self._debug_path)
        folder = Path(self._output).parent
        return rewrite(
            self.program, matching.profile, settings, selection, self._progress, debug_link=link, folder=folder
        )

    def write(self, matching: MatchedProfile, rewritten: Rewritten) -> Optimized:
        result, notes = summarize(self.program, matching, rewritten), []
        if self._debug_path:
            source = self.program.debug_file.path
            write_debug_file(self._debug_path, rewritten.debug_file, source)
            notes.append(f"Its debug data and symbols, from {source}, are in {self._debug_path}.")
        notes += [*result.notes, *write_program(self._output, rewritten.data, self._binary)]
        return replace(result, notes=notes)
