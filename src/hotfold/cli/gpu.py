"""`hotfold gpu annotate`, `explain` and `simulate`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hotfold.cli.output import JsonFlag, print_json
from hotfold.cli.progress import terminal_progress

if TYPE_CHECKING:
    from hotfold.gpu import CompileOptions

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Mask, explain and simulate divergent GPU branches."
)

Source = Annotated[
    Path, typer.Argument(metavar="IN", help="HIP (.hip), CUDA (.cu), OpenCL C (.cl), or AMDGPU IR (.ll, .llir, .bc).")
]
Mcpu = Annotated[
    str | None,
    typer.Option(
        metavar="GPU", help="The GPU. By default the one that the IR names; gfx1100 for CUDA; or else gfx900."
    ),
]
Includes = Annotated[list[Path] | None, typer.Option("-I", metavar="DIR", help="Search DIR for includes. Repeatable.")]
Defines = Annotated[list[str] | None, typer.Option("-D", metavar="NAME[=VALUE]", help="Define a macro. Repeatable.")]
Standard = Annotated[str, typer.Option(metavar="VERSION", help="The version of OpenCL C.")]
Libraries = Annotated[bool, typer.Option("--libraries", help="Also list the branches inside library functions.")]


def _options(mcpu: str | None, includes: list[Path] | None, defines: list[str] | None, std: str) -> "CompileOptions":
    from hotfold.gpu import CompileOptions

    return CompileOptions(mcpu=mcpu and mcpu.lower(), include_dirs=includes or (), defines=defines or (), cl_std=std)


@app.command()
def annotate(
    source: Source,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="A .ll or .bc file to write.")],
    mcpu: Mcpu = None,
    includes: Includes = None,
    defines: Defines = None,
    cl_std: Standard = "CL1.2",
    as_json: JsonFlag = False,
) -> None:
    """Compile and structurize IN, and turn its divergent branches into mask operations."""
    from hotfold.gpu import annotate_file
    from hotfold.gpu.frontend import model_notes

    options = _options(mcpu, includes, defines, cl_std)
    remarks, notes = annotate_file(source, output, options), model_notes(source, options)
    if as_json:
        print_json({"remarks": [remark.as_json() for remark in remarks], "notes": notes})
        return
    counts = Counter(remark.name for remark in remarks)
    print(f"Wrote {output}. Masked: {counts['MaskedIf']} if, {counts['MaskedElse']} else, {counts['MaskedLoop']} loop.")
    for remark in remarks:
        if not remark.name.startswith("Masked"):
            print(remark)
    for note in notes:
        print(note)


@app.command()
def explain(
    source: Source,
    kernel: Annotated[str | None, typer.Option(metavar="NAME", help="Only this kernel and what it calls.")] = None,
    libraries: Libraries = False,
    mcpu: Mcpu = None,
    includes: Includes = None,
    defines: Defines = None,
    cl_std: Standard = "CL1.2",
    as_json: JsonFlag = False,
) -> None:
    """List each branch as uniform or "may diverge", and say why."""
    from hotfold.gpu import explain_branches
    from hotfold.gpu.frontend import model_notes
    from hotfold.report.gpu_text import explanation_json, explanation_text

    options = _options(mcpu, includes, defines, cl_std)
    branches, notes = explain_branches(source, options, kernel=kernel), model_notes(source, options)
    if as_json:
        print_json(explanation_json(branches, notes, libraries=libraries))
    else:
        print(explanation_text(branches, notes, libraries=libraries))


def _sizes(text: str, option: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if len(parts) > 3 or not all(part.isdecimal() and len(part) < 20 and int(part) for part in parts):
        raise typer.BadParameter("give one to three numbers above 0, such as 640,480.", param_hint=option)
    return [int(part) for part in parts]


@app.command()
def simulate(
    source: Source,
    kernel: Annotated[str, typer.Option(metavar="NAME", help="The kernel to run, as the source names it.")],
    global_size: Annotated[str, typer.Option("--global", metavar="N[,N,N]", help="The work-items in all.")],
    local_size: Annotated[str, typer.Option("--local", metavar="N[,N,N]", help="The work-items in a group.")],
    arg: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NUMBER|FILE.npy|local:BYTES",
            help="One per parameter, in order. A vector or a struct is a list: 4,a.npy.",
        ),
    ] = None,
    shared: Annotated[
        int | None, typer.Option(metavar="BYTES", min=0, help="The shared memory sized at launch.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=NUMBER|FILE.npy", help="Set a __constant__ or __device__ variable. Repeatable."
        ),
    ] = None,
    libraries: Libraries = False,
    save: Annotated[Path | None, typer.Option(metavar="DIR", help="Write each buffer under its file's name.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the source, coloured by idle lanes.")] = None,
    budget: Annotated[
        int, typer.Option(metavar="N", min=1, help="Stop when a wave has run this many instructions.")
    ] = 1_000_000,
    mcpu: Mcpu = None,
    includes: Includes = None,
    defines: Defines = None,
    cl_std: Standard = "CL1.2",
    as_json: JsonFlag = False,
) -> None:
    """Run a kernel on simulated waves, and report where they split and how many lanes idle."""
    from hotfold.gpu import simulate_kernel
    from hotfold.gpu.argument_files import ArgumentFiles, ArgumentSyntaxError
    from hotfold.report.gpu_html import simulation_page
    from hotfold.report.gpu_text import simulation_json, simulation_text
    from hotfold.support.files import check_output, write_output

    sizes = _sizes(global_size, "--global"), _sizes(local_size, "--local")
    try:
        files = ArgumentFiles(arg or (), settings or ())
    except ArgumentSyntaxError as error:
        raise typer.BadParameter(str(error), param_hint=error.option) from None
    if save:
        files.check_folder(save)
    if html:
        check_output(html, [source, *files.paths.values()])
    options = _options(mcpu, includes, defines, cl_std)
    with terminal_progress() as progress:
        simulation = simulate_kernel(
            source,
            kernel,
            *sizes,
            files.arguments,
            shared_bytes=shared,
            variables=files.variables,
            options=options,
            budget=budget,
            progress=progress,
        )
    if save:
        files.save(simulation, save)
    if html:
        write_output(html, simulation_page(simulation, libraries=libraries))
    if as_json:
        print_json(simulation_json(simulation, libraries=libraries))
    else:
        print(simulation_text(simulation, libraries=libraries))
