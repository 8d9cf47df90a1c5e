"""What becomes of each flag of `llvm-bolt`, `perf2bolt` and `merge-fdata`."""

from hotfold.cli.llvm_options import Flags

_OBEYED = """
    o= w= data= perfdata= pa basic-events aggregate-only ignore-build-id profile-format= stale-threshold= log-file=
    instrument instrumentation-file= instrumentation-file-append-pid
    skip-funcs, skip-funcs-file= funcs, funcs-file= funcs-no-regex, funcs-file-no-regex=
    reorder-blocks= reorder-functions= split-functions? split-strategy= split-eh bolt-seed= execution-count-threshold=
    tail-duplication= x86-branches-within-32B-boundaries hugify align-blocks plt= indirect-call-promotion=
    jump-tables= inline-small-functions no-inline skip-inline,
"""
_DONE_OUR_WAY = """
    split-all-cold tail-duplication-const-copy-propagation update-debug-sections dyno-stats use-gnu-stack relocs lite
    peepholes= reorder-functions-use-hot-size simplify-conditional-tail-calls eliminate-unreachable enable-bat
    force-patch verify-cfg check-encoding fail-on-invalid-padding terminal-trap terminal-x86-hlt no-scan strict
    assume-abi allow-stripped force-data-relocations no-huge-pages keep-aranges
    infer-stale-profile infer-fall-throughs fix-block-counts fix-func-counts equalize-bb-counts iterative-guess
    match-profile-with-function-hash match-with-call-graph profile-ignore-hash profile-use-dfs
    impute-trace-fall-through ignore-interrupt-lbr parse-mem-profile filter-mem-profile
    instrument-calls instrumentation-sleep-time= instrumentation-no-counters-clear instrumentation-wait-forks
    instrumentation-binpath= instrumentation-max-size= conservative-instrumentation runtime-instrumentation-lib=
    runtime-hugify-lib= runtime-lib-init-hook=
    v= no-threads thread-count= tasks-per-thread= debug-thread-count= cu-processing-batch-size= sequential-disassembly
"""
_OF_OTHER_TARGETS = """
    clone-constant-island compact-code-model update-branch-protection no-lse-atomics elim-link-veneers group-stubs
    alt-inst-feature-size= alt-inst-has-padlen long-jump-labels
"""
_PASSES = """
    icf? frame-opt= frame-opt-rm-stores inline-all inline-ap inline-memcpy force-inline, memcpy1-spec, hot-text
    hot-text-move-sections, hot-data hot-functions-at-end use-old-text reg-reassign use-aggr-reg-reassign
    simplify-rodata-loads jt-footprint-reduction jt-footprint-optimize-for-icache three-way-branch cmov-conversion
    strip-rep-ret shorten-instructions x86-strip-redundant-address-size reorder-data, reorder-data-algo=
    reorder-data-inplace reorder-data-max-bytes= reorder-data-max-symbols= reorder-symbols, reorder-skip-symbols,
    function-order= preserve-blocks-alignment trap-old-code instrument-hot-only icp-eliminate-loads
    r11-availability= retpoline-lfence create-debug-names-section comp-dir-override= dwp= bolt-info bolt-id=
"""
_TUNING = """
    align-text= align-functions= align-functions-max-bytes= align-macro-fusion= align-blocks-min-size=
    align-blocks-threshold= block-alignment= use-compact-aligner x86-align-branch-boundary-hot-only
    x86-align-branch= x86-align-branch-boundary=
    inline-limit= inline-max-iters= inline-small-functions-bytes= shrink-wrapping-threshold= sctc-mode=
    split-threshold= split-align-threshold= cold-threshold= call-scale= call-power= jump-power=
    lite-threshold-pct= lite-threshold-count= max-funcs= max-data-relocations= max-samples=
    cg-from-perf-data cg-ignore-recursive-calls cg-use-split-hot-size use-edge-counts min-branch-clusters tsp-threshold=
    ext-tsp-forward-distance= ext-tsp-backward-distance= ext-tsp-chain-split-threshold= ext-tsp-max-chain-size=
    cdsort-cache-entries= cdsort-cache-size=
    icp-inline icp-funcs, icp-top-callsites= icp-old-code-sequence icp-jump-tables-targets
    icp-calls-remaining-percent-threshold= icp-calls-total-percent-threshold= icp-jt-remaining-percent-threshold=
    icp-jt-total-percent-threshold= indirect-call-promotion-topn= indirect-call-promotion-calls-topn=
    indirect-call-promotion-jump-tables-topn= indirect-call-promotion-mispredict-threshold=
    indirect-call-promotion-use-mispredicts
    tail-duplication-minimum-offset= tail-duplication-maximum-duplication= tail-duplication-minimum-duplication=
    tail-duplication-max-cache-distance= tail-duplication-cache-backward-weight=
    name-similarity-function-matching-threshold= stale-matching-max-func-size= stale-matching-min-matched-block=
"""
_PRINTED = """
    adr-ldr-relaxation after-branch-fixup after-jt-footprint-reduction after-lowering aliases all all-options
    cache-metrics cfg clusters debug-info disasm dyno-opcode-stats= dyno-stats-only estimate-edge-counts exceptions
    finalized fix-relaxations fix-riscv-calls fop function-statistics= globals icf icp inline jump-tables
    large-functions longjmp loops mappings mem-data normalized only, only-file= optimize-bodyless options orc
    output-address-range peepholes plt pointer-auth-cfi-analyzer pointer-auth-cfi-fixup profile profile-stats
    pseudo-probes= regreassign relocations reordered reordered-data reordered-functions retpoline-insertion sctc sdt
    sections simplify-rodata-loads sorted-by, sorted-by-order= split stoke uce unknown veneer-elimination
"""
_REPORTS = f"""
    {" ".join(f"print-{name}" for name in _PRINTED.split())}
    dump-alt-instructions dump-data dump-dot-all dump-dot-func, dump-linux-exceptions dump-orc dump-para-sites
    dump-pci-fixups dump-smp-locks dump-static-calls dump-static-keys dot-tooltip-code debug-skeleton-cu keep-tmp
    dyno-stats-all dyno-stats-scale= top-called-limit= report-stale report-bad-layout= show-density
    profile-density-threshold= profile-density-cutoff-hot= percentile-for-profile-quality-check=
    top-functions-for-profile-quality-check= time-opts time-rewrite time-build time-aggr profile-write-pseudo-probes
"""

BOLT = Flags(
    served=_OBEYED + _DONE_OUR_WAY + _OF_OTHER_TARGETS,
    noted={
        "hotfold has no pass for {}.": _PASSES,
        "hotfold tunes its passes itself, and takes no {}.": _TUNING,
        "hotfold prints nothing for {}; see `hotfold dump` and `hotfold report`.": _REPORTS,
    },
    refused={
        "hotfold adds no retpolines; build with the compiler's": "insert-retpolines",
        "hotfold keeps the symbols; run `strip` on its output": "remove-symtab",
        "moved code loses its padding; leave functions that need it to -skip-funcs": "keep-nops",
        "hotfold adds no padding; use -fpatchable-function-entry and -skip-funcs": "pad-funcs, pad-funcs-before,",
        "hotfold puts no traps into functions": "trap-avx512 break-funcs,",
        "hotfold chooses the address of the new code itself": "custom-allocation-vma=",
        "hotfold writes no such file, which a later step would miss": """
            generate-function-order= generate-link-sections= dwarf-output-path= dump-cg= asm-dump? stoke heatmap=""",
        "hotfold does not compare two programs' profiles": "data2=",
        "hotfold uses the samples of every process; record that one alone, with `perf record -p`": "pid=",
        "hotfold reads no processor traces; turn them into branch records with `perf inject --itrace`": "itrace= spe",
    },
    aliases={
        "b": "data",
        "p": "perfdata",
        "ba": "basic-events",
        "nl": "basic-events",
        "icp": "indirect-call-promotion",
        "icp-topn": "indirect-call-promotion-topn",
        "icp-calls-topn": "indirect-call-promotion-calls-topn",
        "icp-jt-topn": "indirect-call-promotion-jump-tables-topn",
        "icp-mp-threshold": "indirect-call-promotion-mispredict-threshold",
        "icp-use-mp": "indirect-call-promotion-use-mispredicts",
        "icp-jt-targets": "icp-jump-tables-targets",
    },
)
MERGE = Flags(
    served="o= q ignore-bad",
    noted={"hotfold prints nothing for {}; see `hotfold profile show`.": "print= print-options print-all-options"},
)
