"""From a kernel's source to annotated IR."""

from hotfold.gpu import frontend
from hotfold.gpu.annotate import annotate_control_flow
from hotfold.gpu.masks import annotated_functions
from hotfold.gpu.options import CompileOptions
from hotfold.gpu.structurize import structurize
from hotfold.gpu.target import target_machine
from hotfold.llvm.ir.module import wants_text
from hotfold.llvm.ir.pipeline import run_llvm_passes
from hotfold.llvm.ir.remarks import Remark
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, check_output


def annotate_file(path: StrPath, output: StrPath, options: CompileOptions | None = None) -> list[Remark]:
    """Compile and structurize a source or IR file, mask its divergent branches, and write `.ll` or `.bc`.

    `llc -start-after=si-annotate-control-flow` turns the output into an object. There is one remark per masked branch.
    """
    options = options or CompileOptions()
    wants_text(output)
    check_output(output, [path])
    with frontend.load(path, options, debug_info=False) as original:
        if annotated_functions(original):
            raise HotfoldError(f"{path} is annotated already; give it to llc -start-after=si-annotate-control-flow.")
        module = structurize(original, options)
    with module:
        # llc has run this, but without the alias analysis that it sets up only when it starts from the beginning.
        run_llvm_passes(module, "amdgpu-annotate-uniform", target_machine(module.triple))
        remarks = annotate_control_flow(module)
        if problem := module.find_problem():
            raise HotfoldError(f"Annotating {path} gave invalid IR ({problem}); this is a fault in hotfold.")
        module.write(output)
    return remarks
