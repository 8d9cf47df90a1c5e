"""Reading, drawing, comparing and converting call paths.

Each function takes a profile of `hotfold cc --contexts`, a recording of `hotfold context record`, or LLVM's YAML.
"""

from pathlib import Path

import numpy as np

from hotfold.calltree import exports
from hotfold.calltree.growth import Change, Growth, growth
from hotfold.calltree.names import is_system, short_name
from hotfold.calltree.paths import CallPath, CallPaths, paths_of
from hotfold.calltree.recording import is_recording, read_recording
from hotfold.calltree.store import Store, is_store, map_file, read_store
from hotfold.calltree.store_tree import tree_of_store
from hotfold.calltree.tree import SMALLER_PATHS, Function, Tree, Weight
from hotfold.report.flame import flame_page
from hotfold.report.text import printable
from hotfold.support.errors import HotfoldError
from hotfold.support.files import StrPath, check_output, read_input, write_output

__all__ = [
    "CallPath",
    "CallPaths",
    "Change",
    "Growth",
    "compare_call_paths",
    "convert_contexts",
    "read_call_paths",
    "write_flame_graph",
]

_LLVM_BITSTREAM_MAGIC = b"CTXP"
_MOST_DRAWN, _MOST_EXPORTED = 50_000, 200_000


def read_call_paths(
    profile: StrPath,
    *,
    weight: Weight | None = None,
    most: int | None = None,
    min_share: float = 0,
    depth: int | None = None,
    short_names: bool = False,
    fold_system: bool = False,
) -> CallPaths:
    """The call paths in a profile, which a running program may still be adding to.

    `most`, `min_share` and `depth` leave out the lighter and deeper ones. The weight is instructions if it has them.
    """
    tree = _readable(_load_tree(profile), short_names, fold_system)
    weight = _weight_of(tree, weight, profile)
    return paths_of(tree, weight, tree.heaviest(weight, most, min_share, depth))


def write_flame_graph(
    profile: StrPath,
    output: StrPath,
    *,
    weight: Weight | None = None,
    short_names: bool = True,
    fold_system: bool = True,
) -> CallPaths:
    """Write one self-contained page, and return the paths that it shows."""
    check_output(output, [profile])
    tree = _readable(_load_counts(profile), short_names, fold_system)
    weight = _weight_of(tree, weight, profile)
    paths = paths_of(tree, weight, tree.heaviest(weight, _MOST_DRAWN))
    write_output(output, flame_page(paths, tree, Path(profile).name).encode())
    return paths


def compare_call_paths(
    old: StrPath, new: StrPath, *, weight: Weight | None = None, short_names: bool = False, fold_system: bool = False
) -> Growth:
    """Paths are matched by their functions' names, so the program may have been rebuilt."""
    before, after = (_readable(_load_counts(each), short_names, fold_system) for each in (old, new))
    weight = weight or ("instructions" if before.has_instructions or after.has_instructions else "calls")
    for tree, profile in ((before, old), (after, new)):
        _weight_of(tree, weight, profile)
    return growth(before, after, weight)


def convert_contexts(profile: StrPath, output: StrPath) -> list[str]:
    """Write the format that the name of `output` asks for; any other name turns LLVM's YAML into a profile of ours.

    Returns notes on what could not be kept.
    """
    check_output(output, [profile])
    name, contents, notes = Path(output).name.lower(), map_file(profile), list[str]()
    if name.startswith("callgrind.out") or name.endswith(".callgrind"):
        data = exports.callgrind(_printable(_load_counts(profile)))
    elif name.endswith((".pb.gz", ".speedscope.json")):
        tree, notes = _thinned(_printable(_load_counts(profile)))
        data = exports.pprof(tree) if name.endswith(".gz") else exports.speedscope(tree, printable(Path(profile).name))
    elif name.endswith((".yaml", ".yml")) and not is_recording(contents):
        from hotfold.calltree.yaml_writer import yaml_lines

        data = "".join(yaml_lines(_load_store(profile))).encode()
    elif is_store(contents) or is_recording(contents):
        names = "callgrind.out.*, *.pb.gz or *.speedscope.json" + ", or *.yaml for LLVM's format" * is_store(contents)
        raise HotfoldError(f"{profile} cannot be converted to {output}; name the output {names}.")
    else:
        data = _import_yaml(profile)
    write_output(output, data)
    return notes


def _weight_of(tree: Tree, wanted: Weight | None, profile: StrPath) -> Weight:
    if wanted not in (None, "calls", "instructions"):
        raise HotfoldError(f"The weight {wanted!r} is unknown; choose calls or instructions.")
    if wanted == "instructions" and not tree.has_instructions:
        raise HotfoldError(
            f"{profile} counts no instructions; use --weight calls, or count them with `hotfold context record`."
        )
    return wanted or tree.usual_weight


def _readable(tree: Tree, short_names: bool, fold_system: bool) -> Tree:
    if fold_system:
        tree = tree.folded(np.array(list(map(is_system, tree.functions)), np.bool_)[tree.function])
    if short_names and any(short_name(each.name) != each.name for each in tree.functions):
        # The instances of a template become one, while overloads differ by their lines.
        tree = tree.renamed(lambda each: each._replace(name=short_name(each.name)), lambda each: each)
    return tree


def _printable(tree: Tree) -> Tree:
    return tree.renamed(lambda each: Function(printable(each.name), printable(each.file), each.line), lambda each: each)


def _thinned(tree: Tree) -> tuple[Tree, list[str]]:
    """These formats spell out every path."""
    weight = tree.usual_weight
    if len(tree.parent) <= _MOST_EXPORTED:
        return tree, []
    shown = tree.heaviest(weight, _MOST_EXPORTED)
    share = int(tree.own_of(weight)[~shown].sum()) / int(tree.own_of(weight).sum())
    note = f"Only the {_MOST_EXPORTED:,} heaviest paths are kept; {share:.1%} of the {weight} lie in {SMALLER_PATHS}."
    return tree.thinned(shown), [note]


def _load_counts(profile: StrPath) -> Tree:
    tree = _load_tree(profile)
    if not tree.own.calls.sum() or not tree.own_of(tree.usual_weight).sum():
        raise HotfoldError(f"{profile} holds no calls; run a program built by `hotfold cc --contexts` first.")
    return tree


def _load_tree(profile: StrPath) -> Tree:
    contents = map_file(profile)
    return read_recording(profile, contents) if is_recording(contents) else tree_of_store(_load_store(profile))


def _load_store(profile: StrPath) -> Store:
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
