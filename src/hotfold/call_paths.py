"""Reading, drawing and converting profiles of calling contexts. Each function also takes LLVM's YAML."""

from pathlib import Path

from hotfold.calltree.paths import CallPath, CallPaths, merge_paths
from hotfold.calltree.store import Store, is_store, map_file, read_store
from hotfold.report.flame import flame_page
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, check_output, read_input, write_output

__all__ = ["CallPath", "CallPaths", "convert_contexts", "read_call_paths", "write_flame_graph"]

_LLVM_BITSTREAM_MAGIC = b"CTXP"


def read_call_paths(profile: StrPath) -> CallPaths:
    """The call paths in a profile, which a running program may still be adding to."""
    return merge_paths(_load(profile))


def write_flame_graph(profile: StrPath, output: StrPath) -> CallPaths:
    """Write one self-contained page, and return the paths that it shows."""
    check_output(output, [profile])
    paths = read_call_paths(profile)
    if not paths.roots:
        raise HotfoldError(f"{profile} holds no calls; run a program built by `hotfold cc --contexts` first.")
    write_output(output, flame_page(paths, Path(profile).name).encode())
    return paths


def convert_contexts(profile: StrPath, output: StrPath) -> None:
    """Write LLVM's YAML if `output` ends in .yaml or .yml; otherwise turn such YAML into a profile of ours."""
    check_output(output, [profile])
    if Path(output).suffix.lower() in (".yaml", ".yml"):
        from hotfold.calltree.yaml_writer import yaml_lines

        write_output(output, "".join(yaml_lines(_load(profile))).encode())
    elif is_store(map_file(profile)):
        raise HotfoldError(f"{profile} is already in hotfold's format; end the name {output} in .yaml for LLVM's.")
    else:
        write_output(output, _import_yaml(profile))


def _load(profile: StrPath) -> Store:
    if is_store(map_file(profile)):
        return read_store(profile, lambda: map_file(profile))
    imported = _import_yaml(profile)
    return read_store(profile, lambda: imported)


def _import_yaml(profile: StrPath) -> bytes:
    from hotfold.calltree.store_writer import build_store
    from hotfold.calltree.yaml_reader import MAX_YAML_BYTES, parse_yaml

    data = read_input(profile, MAX_YAML_BYTES)
    if data.startswith(_LLVM_BITSTREAM_MAGIC):
        raise HotfoldError(f"{profile} is in LLVM's binary form; convert it first with `llvm-ctxprof-util toYAML`.")
    return build_store(*parse_yaml(data, profile))
