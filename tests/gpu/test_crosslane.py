"""The intrinsics that move values between lanes, each against a rule for one lane at a time."""

import numpy as np
import pytest
from gpu.oracles import TRIPLE

from hotfold import HotfoldError
from hotfold.gpu import CompileOptions, simulate_kernel

OLD = 7  # A lane's own value is 100 more than its number.


def dpp(control, rows=15, banks=15, zero=0):
    return f"update.dpp.i32(i32 {OLD}, i32 %v, i32 {control}, i32 {rows}, i32 {banks}, i1 {zero})"


# The call, the lane that each lane reads or None, and what it gets from a source that is missing or off.
WAVE64 = [
    ("ds.bpermute(i32 %thrice, i32 %v)", lambda n: 3 * n % 64, 0),
    ("ds.permute(i32 %thrice, i32 %v)", lambda n: 43 * n % 64, 0),
    ("ds.swizzle(i32 %v, i32 32795)", lambda n: n - n % 4 + 3 - n % 4, 0),
    (f"ds.swizzle(i32 %v, i32 {0x1E | 4 << 5 | 16 << 10})", lambda n: (n & ~1 | 4) ^ 16, 0),
    (dpp(0b01_01_00_11), lambda n: n - n % 4 + (3, 0, 1, 1)[n % 4], OLD),
    (dpp(0x103), lambda n: n + 3 if n % 16 < 13 else None, OLD),
    (dpp(0x112, zero=1), lambda n: n - 2 if n % 16 > 1 else None, 0),
    (dpp(0x125), lambda n: n - 5 if n % 16 > 4 else n + 11, OLD),
    (dpp(0x130), lambda n: n + 1 if n < 63 else None, OLD),
    (dpp(0x134), lambda n: (n + 1) % 64, OLD),
    (dpp(0x138), lambda n: n - 1 if n else None, OLD),
    (dpp(0x13C), lambda n: (n - 1) % 64, OLD),
    (dpp(0x140), lambda n: n // 16 * 16 + 15 - n % 16, OLD),
    (dpp(0x141, banks=5), lambda n: n // 8 * 8 + 7 - n % 8 if n % 8 < 4 else None, OLD),
    (dpp(0x142, rows=10), lambda n: n // 16 * 16 - 1 if n // 16 % 2 else None, OLD),
    (dpp(0x143, rows=12), lambda n: 31 if n > 31 else None, OLD),
]
WAVE32 = [
    ("ds.bpermute(i32 %thrice, i32 %v)", lambda n: 3 * n % 32, 0),
    (dpp(0x153), lambda n: n // 16 * 16 + 3, OLD),
    (dpp(0x166), lambda n: n ^ 6, OLD),
    ("mov.dpp8.i32(i32 %v, i32 u0x053977)", lambda n: n // 8 * 8 + 7 - n % 8, 0),
    (
        f"permlane16(i32 {OLD}, i32 %v, i32 u0x87654321, i32 u0x0FEDCBA9, i1 0, i1 0)",
        lambda n: n & 16 | n + 1 & 15,
        OLD,
    ),
    (f"permlanex16(i32 {OLD}, i32 %v, i32 u0x76543210, i32 u0xFEDCBA98, i1 0, i1 1)", lambda n: n ^ 16, 0),
]


def run(write, mcpu, calls, lanes):
    """The first wave has all lanes on, and the second all but every fifth."""
    steps = "\n".join(
        f"""%r{n} = call i32 @llvm.amdgcn.{call}
        %p{n} = getelementptr i32, ptr addrspace(1) %own, i32 {n * 2 * lanes}
        store i32 %r{n}, ptr addrspace(1) %p{n}"""
        for n, call in enumerate(calls)
    )
    code = f"""define amdgpu_kernel void @k(ptr addrspace(1) %out) {{
        %id = call i32 @llvm.amdgcn.workitem.id.x()
        %lane = urem i32 %id, {lanes}
        %v = add i32 %lane, 100
        %thrice = mul i32 %lane, 12
        %own = getelementptr i32, ptr addrspace(1) %out, i32 %id
        %fifth = urem i32 %lane, 5
        %is_first = icmp eq i32 %id, %lane
        %is_spared = icmp ne i32 %fifth, 0
        %is_on = or i1 %is_first, %is_spared
        br i1 %is_on, label %on, label %end
        on: {steps}
        br label %end
        end: ret void }}"""
    out, options = np.full((len(calls), 2, lanes), -1, "i4"), CompileOptions(mcpu=mcpu)
    return simulate_kernel(write(TRIPLE + code, "k.ll"), "k", [2 * lanes], [2 * lanes], [out], options=options).buffers[
        0
    ]


@pytest.mark.parametrize(("mcpu", "lanes", "rules"), [("gfx90a", 64, WAVE64), ("gfx1100", 32, WAVE32)])
def test_each_lane_gets_its_sources_value(write, mcpu, lanes, rules):
    for (call, source, missing), (full, partial) in zip(
        rules, run(write, mcpu, [r[0] for r in rules], lanes), strict=True
    ):
        sources = [source(lane) for lane in range(lanes)]
        assert full.tolist() == [missing if each is None else 100 + each for each in sources], call
        expected = [missing if each is None or each % 5 == 0 else 100 + each for each in sources]
        assert partial.tolist() == [value if lane % 5 else -1 for lane, value in enumerate(expected)], call


def test_reductions_leave_out_the_lanes_that_are_off(write):
    calls = [f"wave.reduce.{how}.i32(i32 %v, i32 0)" for how in ("add", "umin")]
    values = np.arange(100, 132)
    assert run(write, "gfx1100", calls, 32)[..., 1].tolist() == [
        [values.sum(), values[values % 5 != 0].sum()],
        [100, 101],
    ]


@pytest.mark.parametrize(
    ("mcpu", "call", "message"),
    [
        ("gfx1100", dpp(0x142), "update.dpp.i32 in a way that gfx1100 with 32 lanes lacks"),
        (
            "gfx1100",
            "permlanex16(i32 0, i32 %v, i32 -1, i32 -1, i1 1, i1 0)",
            "from a lane that is off, so it is unknown",
        ),
        ("gfx1100", "set.inactive.i32(i32 %v, i32 0)", "the intrinsic llvm.amdgcn.set.inactive"),
    ],
)
def test_what_is_unknown_is_refused(write, mcpu, call, message):
    with pytest.raises(HotfoldError, match=message):
        run(write, mcpu, [call], 32)
