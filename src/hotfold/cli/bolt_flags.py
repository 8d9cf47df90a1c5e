"""The flags of `llvm-bolt` and `merge-fdata`, written as LLVM takes them: one dash or two, and `=` or a space."""

from collections.abc import Sequence
from dataclasses import dataclass


class UsageError(Exception):
    pass


@dataclass(frozen=True)
class Flags:
    """A name that ends in `=` needs a value."""

    served: str
    """Those that we obey, or whose work we do anyway."""
    unserved: str = ""

    @property
    def without_pass(self) -> set[str]:
        return set(self.unserved.replace("=", "").split())

    def parse(self, words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
        """The flags that were given, with their values; and the other words."""
        known = {*self.served.split(), *self.unserved.split(), "version", "help", "h"}
        given: dict[str, str] = {}
        paths, rest = [], iter(words)
        for word in rest:
            name, has_value, value = word.removeprefix("-").removeprefix("-").partition("=")
            if not word.startswith("-"):
                paths.append(word)
            elif name not in known and name + "=" not in known:
                raise UsageError(f"Unknown flag {word!r}; check its spelling.")
            elif not has_value and name not in known and not (value := next(rest, "")):
                raise UsageError(f"The flag {word} needs a value.")
            else:
                is_list = name in ("skip-funcs", "funcs") and name in given
                given[name] = f"{given[name]},{value}" if is_list else value if has_value or value else "true"
        return given, paths


BOLT = Flags(
    served="""
    o= data= b= p= perfdata= instrument instrumentation-file= instrumentation-file-append-pid skip-funcs= funcs=
    skip-funcs-file= funcs-file= reorder-blocks= reorder-functions= split-functions split-strategy= split-all-cold
    split-eh bolt-seed= execution-count-threshold= tail-duplication= tail-duplication-const-copy-propagation
    x86-branches-within-32B-boundaries update-debug-sections dyno-stats use-gnu-stack relocs lite jump-tables= plt=
    indirect-call-promotion= icp= inline-small-functions peepholes= reorder-functions-use-hot-size
    simplify-conditional-tail-calls eliminate-unreachable align-blocks infer-stale-profile enable-bat instrument-calls
    instrumentation-sleep-time= instrumentation-no-counters-clear instrumentation-wait-forks nl ba basic-events
    hugify v= no-threads thread-count=
    """,
    unserved="""
    icf frame-opt= frame-opt-rm-stores inline-all inline-ap inline-memcpy inline-limit= inline-small-functions-bytes=
    force-inline= memcpy1-spec= hot-text hot-data use-old-text reg-reassign use-aggr-reg-reassign
    simplify-rodata-loads jt-footprint-reduction three-way-branch cmov-conversion strip-rep-ret reorder-data=
    reorder-data-algo= insert-retpolines function-order= generate-function-order= align-functions=
    align-functions-max-bytes= align-text= align-macro-fusion= preserve-blocks-alignment split-threshold=
    split-align-threshold= cold-threshold= assume-abi keep-nops remove-symtab trap-old-code strict no-huge-pages
    icp-eliminate-loads icp-inline indirect-call-promotion-topn= indirect-call-promotion-use-mispredicts
    instrument-hot-only instrumentation-binpath= conservative-instrumentation runtime-instrumentation-lib=
    runtime-hugify-lib= lite-threshold-pct= lite-threshold-count= max-funcs= profile-ignore-hash report-stale
    stale-threshold= print-profile-stats print-cache-metrics print-sorted-by= print-only= print-cfg print-all
    print-finalized time-opts time-rewrite time-build bolt-info group-stubs sctc-mode= iterative-guess
    tail-duplication-minimum-offset= tail-duplication-maximum-duplication= tail-duplication-minimum-duplication=
    tail-duplication-max-cache-distance= tail-duplication-cache-backward-weight= tsp-threshold= allow-stripped
    """,
)
MERGE = Flags(served="o= q ignore-bad")
