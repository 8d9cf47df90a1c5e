"""Seeded random control flow: IR with arbitrary edges, and OpenCL kernels with defined results."""

import random

from gpu.oracles import TRIPLE, tool


def random_graphs(seeds, *, reducible=False):
    """One function per seed: several exits, endless loops, constant conditions, loops with several entries."""
    functions = "\n".join(_random_function(random.Random(seed), f"f{seed}", reducible) for seed in seeds)
    return tool("opt-22", "-passes=mem2reg", "-S", text=TRIPLE + functions).stdout


def _random_function(rng, name, reducible):
    count = rng.randint(2, 14)
    lines = [f"define amdgpu_kernel void @{name}(ptr addrspace(1) %out, i32 %n) {{", "entry:"]
    lines.append("%id = call i32 @llvm.amdgcn.workitem.id.x()")
    for variable, start in enumerate(["%id", "%n", "0", "1"]):
        lines += [f"%v{variable} = alloca i32, addrspace(5)", f"store i32 {start}, ptr addrspace(5) %v{variable}"]
    lines.append("br label %b0")
    dominators = {0: {0}}
    for block in range(count):
        if block not in dominators:
            continue
        changed, tested = rng.randrange(4), rng.choice([0, 1, 1, 2, 3])
        lines += [
            f"b{block}:",
            f"%a{block} = load i32, ptr addrspace(5) %v{changed}",
            f"%s{block} = "
            + rng.choice([f"add i32 %a{block}, {block}", f"mul i32 %a{block}, 3", f"add i32 %n, {block}"]),
            f"store i32 %s{block}, ptr addrspace(5) %v{changed}",
            f"store volatile i32 %s{block}, ptr addrspace(1) %out",
            f"%t{block} = load i32, ptr addrspace(5) %v{tested}",
            f"%c{block} = icmp slt i32 %t{block}, {rng.randint(1, 50)}",
        ]
        if block == count - 1 or (block and rng.random() < 0.08):
            lines.append(rng.choice(["ret void"] * 5 + ["unreachable", f"br label %b{block}"]))
            continue
        behind = sorted(dominators[block]) if reducible else [each for each in dominators if each <= block]
        other = rng.choice(behind) if rng.random() < 0.35 else rng.randint(block + 1, count - 1)
        targets = [rng.randint(block + 1, min(block + 2, count - 1)), other][: rng.choice([1, 2, 2, 2, 2])]
        rng.shuffle(targets)
        for target in targets:
            if target > block:
                dominators[target] = dominators.get(target, dominators[block]) & dominators[block] | {target}
        condition = f"i1 {rng.choice([f'%c{block}'] * 14 + ['true', 'false'])}, " if len(targets) == 2 else ""
        lines.append(f"br {condition}" + ", ".join(f"label %b{target}" for target in targets))
    return "\n".join([*lines, "}"])


SIGNATURE = "kernel void k(global uint *out, global const uint *in, global uint *totals, uint n)"
INPUT_LENGTH = 256
OUTPUTS_PER_ITEM = 5
TOTALS = 8


def random_kernel(seed):
    return _KernelWriter(random.Random(seed)).kernel()


class _KernelWriter:
    """Integers only, with no undefined behaviour and no races, so that every OpenCL gives one result."""

    def __init__(self, rng):
        self.rng = rng
        self.names = 0

    def kernel(self):
        rng = self.rng
        inlining = rng.choice(["", "__attribute__((noinline))"])
        # Never together with the gotos: PoCL 3.1 crashes on a barrier beside a loop with several entries.
        exchange = "shared[lid] = a + c; barrier(CLK_LOCAL_MEM_FENCE); b += shared[(lid + 37) % size];"
        return f"""constant uint table[8] = {{3, 141, 59, 26535, 8, 97, 932384, 6}};
{inlining} uint helper(uint v, uint w) {{
  for (uint i = 0; i < (v & 3); i++) {{ if ((w >> i & 7) == 1) return w + i; w = w * 5 + 1; }}
  return v ^ w;
}}
{SIGNATURE} {{
  local uint shared[256];
  uint id = (get_global_id(2) * get_global_size(1) + get_global_id(1)) * get_global_size(0) + get_global_id(0);
  uint lid = (get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0);
  uint size = get_local_size(0) * get_local_size(1) * get_local_size(2);
  uint a = in[id % {INPUT_LENGTH}], b = id, c = n, d = get_group_id(0), fuel = 12;
  uint own[4] = {{1, 2, 3, 4}};
  uint4 v = (uint4)(a, b, c, d);
  {self.block(3, False, False)}
  {self.gotos() if rng.random() < 0.4 else exchange}
  {self.block(3, False, True)}
  out += id * {OUTPUTS_PER_ITEM};
  out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = own[b & 3] + v.x + v.y * 3 + v.z * 5 + v.w * 7;
}}
"""

    def expression(self, depth):
        rng = self.rng
        if depth == 0:
            return rng.choice(
                ["a", "b", "c", "c", "d", "n", "v.y", f"{rng.randrange(100)}u", f"{rng.getrandbits(32)}u"]
            )
        form = rng.choice(
            [
                *("(X + Y)", "(X - Y)", "(X * Y)", "(X ^ Y)", "(X & Y)", "(X | Y)", "(X << Y)", "(X >> Y)"),
                *("(X / (Y | 1))", "(X % (Y & 255 | 1))", "(uint)((int)X >> Y)", "(uint)((int)X / (int)(Y & 127 | 2))"),
                *("(uint)((int)X % 7)", "(uint)((ulong)X * Y >> 29)", "(uint)(((ulong)X << 20) / (Y | 1))"),
                *("(uint)(char)X", "(uint)(ushort)X", "(uint)((short)X / ((short)Y & 63 | 2))", "min(X, Y)"),
                *(
                    "(uint)max((int)X, (int)Y)",
                    "popcount(X)",
                    "clz(X)",
                    "rotate(X, Y)",
                    "mul_hi(X, Y)",
                    "add_sat(X, Y)",
                ),
                *("(X < Y ? X : 5u)", "table[X & 7]", f"in[X % {INPUT_LENGTH}]", "own[X & 3]", "helper(X, Y)"),
                "(uint)((float)(X & 1023) * 0.5f)",
            ]
        )
        return form.replace("X", self.expression(depth - 1)).replace("Y", self.expression(rng.randrange(depth)))

    def condition(self):
        rng = self.rng
        test = rng.choice([f"({self.expression(1)} & {rng.choice([1, 3, 7])}) == 1", "(c & 2) == 0", "b % 100 < 70"])
        return f"({test} {rng.choice(['&&', '||'])} {self.condition()})" if rng.random() < 0.2 else test

    def block(self, depth, in_loop, may_return):
        return "\n".join(self.statement(depth, in_loop, may_return) for _ in range(self.rng.randint(1, 3)))

    def statement(self, depth, in_loop, may_return):
        rng = self.rng
        self.names += 1
        counter = f"i{self.names}"
        choice = rng.choice(
            ["plain", "leave"] if depth == 0 else ["plain", "if", "else", "for", "do", "switch", "leave"]
        )
        exits = ["break", "continue"] * in_loop + ["return"] * (may_return and rng.random() < 0.3)
        if choice == "leave" and exits:
            return f"if ({self.condition()}) {{ {self.plain()} {rng.choice(exits)}; }}"
        if choice in ("plain", "leave"):
            return self.plain()

        def inner():
            return self.block(depth - 1, in_loop or choice in ("for", "do"), may_return)

        if choice == "for":
            start = f"uint {counter} = 0, end = {self.expression(1)} & 7"
            return f"for ({start}; {counter} < end; {counter}++) {{\n{inner()}\n}}"
        if choice == "do":
            return f"uint {counter} = 0;\ndo {{\n{inner()}\n}} while (++{counter} < 5 && {self.condition()});"
        if choice == "switch":
            cases = [f"case {case}: {{ {inner()} }} {rng.choice(['break;', ''])}" for case in rng.sample(range(5), 3)]
            return f"switch ({self.expression(1)} % 5) {{\n" + "\n".join(cases) + f"\ndefault: {self.plain()} }}"
        return f"if ({self.condition()}) {{\n{inner()}\n}}" + (f" else {{\n{inner()}\n}}" if choice == "else" else "")

    def plain(self):
        rng, value = self.rng, self.expression(2)
        return rng.choice(
            [
                *(f"{variable} {rng.choice(['=', '+=', '^='])} {value};" for variable in "aabbd"),
                "c = c * 7 + 3;",
                f"own[{self.expression(1)} & 3] += {value};",
                f"v = v.wxyz * 3 + (uint4)({value}, a, c, 1);",
                f"v = select(v, v >> 3, v > (uint4)({value}));",
                f"atomic_add(totals + ({self.expression(1)} & 3), {value});",
                f"atomic_max(totals + 4 + (a & 3), {value});",
            ]
        )

    def gotos(self):
        """Jumps in any direction, which give loops with several entries."""
        return "\n".join(
            f"l{label}: {self.plain()} if (fuel && {self.condition()}) {{ fuel--; goto l{self.rng.randrange(4)}; }}"
            for label in range(4)
        )
