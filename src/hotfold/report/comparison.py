"""What `bench` and `app bench` print."""

from typing import TYPE_CHECKING

from hotfold.measure.trials import OUTPUT

if TYPE_CHECKING:
    from hotfold.measure.compare import Comparison
    from hotfold.measure.verdict import Speedup

_CLOCKS = {"interleaved": "CPU time, in turns on one core", "elapsed": "elapsed time, one run after another"}
_SERVER_CLOCKS = {
    "interleaved": "the server's own CPU time, on one core with its load",
    "elapsed": "the server's own CPU time, on all cores",
}


def compared(result: "Comparison", first: str, second: str) -> list[str]:
    verdict = f"{second} is {'faster' if result.speedup > 1 else 'slower'} than {first}"
    clock = (_SERVER_CLOCKS if result.server_cpu else _CLOCKS)[result.mode]
    lines = [
        f"{verdict if result.measurable else 'There is no measurable difference'}: speed-up {_interval(result)}.",
        *([f"  {result.reason}"] if result.reason else []),
        f"  {result.rounds} rounds of {clock}: {_medians(result)}. {first} against itself: {result.noise:.3f}.",
    ]
    if load := result.load_elapsed:
        doubt = "" if load.measurable else ", which is no measurable difference"
        lines.append(f"  The load's elapsed time: {_medians(load)}, speed-up {_interval(load)}{doubt}.")
    return [*lines, *_matches(result, first), *(f"  Note: {note}" for note in result.notes)]


def _interval(gain: "Speedup") -> str:
    return f"{gain.speedup:.3f} (95% interval {gain.low:.3f} to {gain.high:.3f})"


def _medians(gain: "Speedup") -> str:
    return " against ".join(f"{seconds:.3g} s" for seconds in gain.seconds)


def _matches(result: "Comparison", first: str) -> list[str]:
    words = {"same": "were the same", "differ": "DIFFER", "vary": f"vary even with {first}, and were not compared"}
    if result.outputs == "none":
        return ["  Nothing was printed, so only the exit status was compared. Name result files with --check-file."]
    lines = [f"  The contents of {name} {words[match]}." for name, match in result.files.items()]
    if result.outputs != "same" or OUTPUT in result.compared:
        whose = "The load's standard outputs" if result.server_cpu else "The standard outputs"
        lines.insert(0, f"  {whose} {words[result.outputs]}.")
    return lines
