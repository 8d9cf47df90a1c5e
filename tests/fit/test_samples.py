"""From samples to counts: the replay of their registers, the model, and the flow."""

import ctypes
import random
from collections import Counter

import numpy as np
import pytest
from fit import tools
from hypothesis import given
from hypothesis import strategies as st

import hotfold
from hotfold.binary.program import Program
from hotfold.binary.weights.foreign import read_foreign
from hotfold.binary.weights.samples import COUNT_PER_SAMPLE, edges_from_samples
from hotfold.binary.weights.samples.features import Evidence, features_of
from hotfold.binary.weights.samples.flow import flow_of
from hotfold.binary.weights.samples.model import estimates_for
from hotfold.binary.weights.samples.outcomes import outcomes_of
from hotfold.binary.weights.samples.sketch import BLOCK, CALL, EDGE, INSTRUCTION, LINKS, NONE, Sketch, joined
from hotfold.profile.counts import CALLED
from hotfold.profile.perf_data import Snapshot
from hotfold.profile.storage import read_profile
from hotfold.support.progress import silent

RDX, RSI, RDI, FLAGS = 3, 4, 5, 9  # As perf numbers them.
ZERO_FLAG, BIAS = 1 << 6, 0x7F00_0000_0000


def library(path, functions):
    lines = [".intel_syntax noprefix", '.section .note.GNU-stack,"",@progbits', ".text"]
    for name, body in functions.items():
        lines += [f".globl {name}; .type {name},@function; {name}: .cfi_startproc", body, ".cfi_endproc"]
    (source := path.with_suffix(".s")).write_text("\n".join([*lines, ""]))
    return tools.compiled(path, "-shared", "-nostartfiles", source=source)


def labels_of(path):
    rows = map(str.split, tools.run("nm", "--defined-only", path).stdout.splitlines())
    return {name: int(address, 16) for address, _, name in rows}


def snapshot(address, registers, weight=1):
    words = np.array([registers[number] for number in sorted(registers)], np.uint64).tobytes()
    return address, Snapshot(address, address + BIAS, weight, sum(1 << number for number in registers), words)


def random_decision(generator):
    """It returns whether its branch was taken."""
    widths = [("rdi", "rsi", "rdx"), ("edi", "esi", "edx"), ("di", "si", "dx"), ("dil", "sil", "dl"), ("dl", "dh")]

    def operation(mnemonics):
        names = generator.choices(widths, [4, 4, 1, 1, 1])[0]
        second = generator.choice([*names, generator.choice([0, 1, -1, 32, 100])])
        return f"{generator.choice(mnemonics.split())} {generator.choice(names)}, {second}"

    others = (
        "movzx edi, sil; movsx rsi, dx; movsxd rdx, edi; lea esi, [rdi+rdx*4-9]; lea rdi, [rsi+7]; neg esi; not rdx"
    )
    others += "; shl edi, 5; sar rsi, 63; shr edx, 0; xchg rdi, rsi; imul edi, esi; mov rdx, [rsp]; rol edi, 3; inc rsi"
    others += "; cmovb rdi, rdx; adc esi, 1; movsx edi, byte ptr [rip+number]; cmp rdx, [rip+number]; bt edi, 2"
    steps = [
        operation("mov add sub and or xor") if generator.random() < 0.6 else generator.choice(others.split("; "))
        for _ in range(generator.randrange(4))
    ]
    steps.insert(generator.randrange(len(steps) + 1), operation("cmp cmp test"))
    condition = generator.choice("o no b ae e ne be a s ns p np l ge le g".split())  # noqa: SIM905
    return "\n".join([*steps, f"j{condition} 1f; xor eax, eax; ret; 1: mov eax, 1; ret"])


def test_a_replayed_branch_goes_where_the_cpu_sends_it(tmp_path):
    generator = random.Random(0)
    functions = {f"decide{number}": random_decision(generator) for number in range(600)}
    constant = ".pushsection .rodata; number: .quad -3; .popsection; ret"
    path = library(tmp_path / "lib.so", functions | {"constant": constant})
    program, loaded, labels, decided = Program.open(path), ctypes.CDLL(str(path)), labels_of(path), 0
    edges = 0, 1, 0x7F, 0x80, 0xFF, 100, 1 << 31, (1 << 32) - 1, 1 << 63, (1 << 64) - 1, (1 << 64) - 3
    for name in [*functions] * 4:
        values = [generator.choice([*edges, generator.getrandbits(64)]) for _ in range(3)]
        sampled = snapshot(labels[name], dict(zip((RDI, RSI, RDX), values, strict=True)))
        for site, target in outcomes_of(program, [sampled], silent):
            is_taken = target != program.reader.at(site).next_ip
            assert is_taken == loaded[name](*map(ctypes.c_uint64, values)), (functions[name], values)
            decided += 1
    assert decided > 2 * len(functions)


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    ten = "add rax, rsi;" * 9
    functions = {
        "diamond": f"{ten} fork: jz away; on: {ten} jmp join; away: {ten} inc rax; join: {ten} ret",
        "checked": "add rax, rsi; test rdi, rdi; check: jz failing; fine: inc rax; ret; failing: inc rax; ud2",
        "loop": f"{ten} inc rax; body: {ten} again: jnz body; after: {ten} ret",
        "calling": "push rbx; hooked: call [rip+hook]; mov rax, [rbx]; virtual: call [rax+8]; pop rbx; ret",
        "callee": "push rbx; pop rbx; ret; .pushsection .data; hook: .quad own; table: .quad 0, own; .popsection",
        "local": "own: inc rax; inc rax; inc rax; ret",
    }
    path = library(tmp_path_factory.mktemp("shapes") / "lib.so", functions)
    return Program.open(path), labels_of(path)


def inferred(shapes, samples, snapshots=()):
    """Each label's samples are spread over the ten instructions from there on. The counts are by label."""
    program, labels = shapes
    spread = Counter()
    for label, count in samples.items():
        addresses = [each.ip for each, _ in zip(program.reader.following(labels[label]), range(10), strict=False)]
        spread.update(addresses[position % 10] for position in range(count))
    profile, fitting = edges_from_samples(program, spread, snapshots, silent)
    assert fitting == spread.total()
    names = {address: name for name, address in labels.items()} | {CALLED: "called"}
    return Counter({(names.get(source), names.get(target)): count for source, target, count in profile.edges.tolist()})


def test_many_samples_overrule_the_compilers_order_and_few_do_not(shapes):
    many = inferred(shapes, {"diamond": 1000, "on": 100, "away": 900, "join": 1000})
    assert many["fork", "away"] > 4 * many["fork", "on"] > 0
    few = inferred(shapes, {"diamond": 1})
    assert few["fork", "on"] > few["fork", "away"] > 0


def test_the_flags_of_a_few_samples_tell_which_way_a_branch_goes(shapes):
    samples = {"diamond": 10, "join": 10}
    for flags, usual, rare in ((ZERO_FLAG, "away", "on"), (0, "on", "away")):
        flow = inferred(shapes, samples, [snapshot(shapes[1]["fork"], {FLAGS: flags}, weight=8)])
        assert flow["fork", usual] > 4 * flow["fork", rare]


def test_a_way_without_samples_is_cold_if_it_never_returns(shapes):
    flow = inferred(shapes, {"checked": 4})
    assert flow["check", "fine"] and not flow["check", "failing"]


def test_a_loop_runs_as_often_as_its_samples_say(shapes):
    flow = inferred(shapes, {"loop": 20, "body": 2000, "after": 20})
    assert 50 < flow["again", "body"] / flow["called", "loop"] < 200


def test_an_indirect_call_is_followed_through_a_pointer_of_the_file(shapes):
    program, labels = shapes
    sampled = [snapshot(labels["calling"], {FLAGS: 0}), snapshot(labels["virtual"], {0: labels["table"] + BIAS}, 4)]
    profile, _ = edges_from_samples(program, {labels["calling"]: 1, labels["virtual"]: 4}, sampled, silent)
    assert profile.targets.tolist() == [(labels["hooked"], labels["own"], 1), (labels["virtual"], labels["own"], 4)]


@pytest.mark.parametrize("scale", [1, 10, 1000])
@pytest.mark.parametrize("samples", [(7, 3, 67, 11), (5, 3, 90, 19), (3, 7, 63, 12), (4, 3, 70, 14)])
def test_of_two_ways_round_a_loop_without_samples_the_shorter_ran(ways_round, samples, scale):
    """`checksum` as perf saw it. Its step finishes together with the slow load before it, and its error never came."""
    program, labels = ways_round
    places = labels["checksum"], labels["prologue"], labels["loaded"], labels["epilogue"]
    profile, _ = edges_from_samples(
        program, dict(zip(places, np.multiply(samples, scale).tolist(), strict=True)), [], silent
    )
    flow = Counter({(source, target): count for source, target, count in profile.edges.tolist()})
    assert flow[labels["fork"], labels["step"]] > 10 * flow[labels["fork"], labels["error"]]


@pytest.fixture(scope="module")
def ways_round(tmp_path_factory):
    body = """test edi, edi; jz none; prologue: push r12; mov edi, edi; xor eax, eax; push rbp; lea r12, [rsi+rdi*4]
        push rbx; mov rbx, rsi; jmp turn
        step: add rbx, 4; cmp rbx, r12; je epilogue
        turn: mov edx, eax; shl edx, 5; add eax, edx; add eax, [rbx]; loaded: cmp eax, 0xDEADBEEF; fork: jne step
        error: mov edi, 0xDEADBEEF; add rbx, 4; call own; sub eax, 0x21524111; cmp rbx, r12; jne turn
        epilogue: pop rbx; pop rbp; pop r12; ret
        none: xor eax, eax; ret"""
    path = library(
        tmp_path_factory.mktemp("ways") / "lib.so", {"checksum": body, "complain": "own: inc rax; inc rax; ret"}
    )
    return Program.open(path), labels_of(path)


def random_sketch(generator, start):
    size = generator.randrange(1, 30)
    graph = [generator.choices(range(size), k=generator.choice([0, 1, 2, 2, 5])) for _ in range(size)]
    blocks = np.zeros(size, BLOCK)
    for link in set(LINKS) - {"entry"}:
        blocks[link] = NONE
    blocks["origin"] = blocks["site"] = start + np.arange(size)
    blocks["taken"] = [each[0] if len(each) == 2 else NONE for each in graph]
    edges = [(block, target) for block, targets in enumerate(graph) for target in targets]
    instructions = [(start + block, block, generator.randrange(12)) for block in range(size)]
    return Sketch(blocks, np.array(edges, EDGE), np.array(instructions, INSTRUCTION), np.zeros(0, CALL))


@given(st.randoms(use_true_random=True))
def test_every_sampled_block_of_any_graph_gets_a_count(generator):
    sketch = joined([random_sketch(generator, 100 * number) for number in range(generator.randrange(1, 4))])
    samples = np.array([generator.choice([0, 0, 1, 10**9]) for _ in sketch.blocks])
    outcomes = generator.choice([None, np.array([samples, samples[::-1]])])
    features = features_of(sketch, Evidence(sketch.blocks["origin"], samples, outcomes))
    flow = flow_of(sketch, estimates_for(sketch, features, outcomes), features.samples, outcomes)
    assert (np.bincount(sketch.edges["target"], flow.edges, len(samples)) + flow.arrivals)[samples > 0].all()
    assert all(0 <= amount * COUNT_PER_SAMPLE < 1 << 56 for amount in (*flow.edges, *flow.arrivals))


@pytest.mark.parametrize(
    ("link", "flags"),
    [("-pie", [tools.REGISTERS, "-g", "-z"]), ("-no-pie", ["--call-graph=dwarf,64"]), ("-pie", ["--user-regs=flags"])],
    ids=["the manual's", "beside a stack", "flags alone"],
)
def test_real_registers_show_only_what_counting_saw(rounds, tmp_path, link, flags):
    path = tools.compiled(tmp_path / "app", link)
    program, data = Program.open(path), tools.sampled(tmp_path / "perf.data", path, rounds, flags=flags)
    observed, counted = read_foreign(data, program).observed, read_profile(tools.recorded(path, rounds))
    assert len(observed.snapshots) < observed.samples.total() / 2
    assert sum(each.weight for _, each in observed.snapshots) == pytest.approx(observed.samples.total(), rel=0.2)
    outcomes = outcomes_of(program, observed.snapshots, silent)
    assert outcomes.keys() <= {row[:2] for row in (*counted.edges.tolist(), *counted.targets.tolist())}
    if flags != ["--user-regs=flags"]:  # Intel's CPUs rarely stop between a comparison and its branch.
        assert outcomes.total() > 300
        assert hotfold.optimize(path, tmp_path / "fast", profiles=[data]).changes["calls_promoted"] == 1
    assert tools.check_optimized(path, data).profile_matched > 0.99
