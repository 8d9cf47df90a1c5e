"""`hotfold ir`."""

from pathlib import Path
from typing import Annotated

import typer

from hotfold.cli.output import JsonFlag, print_json


def ir(
    source: Annotated[Path, typer.Argument(metavar="IN", help="LLVM IR, as text or bitcode.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="A .ll or .bc file to write.")],
    passes: Annotated[
        str, typer.Option(metavar="NAME,NAME", help="The passes to run, in order, such as callsite-splitting.")
    ],
    context_root: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A root function for ctx-instr-lower. Repeatable.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run hotfold's passes over LLVM IR."""
    from hotfold.ir_passes import run_ir_passes

    names = [name.strip() for name in passes.split(",") if name.strip()]
    remarks = run_ir_passes(source, output, names, context_roots=context_root or ())
    if as_json:
        print_json({"remarks": [remark.as_json() for remark in remarks]})
    else:
        for remark in remarks:
            print(remark)
