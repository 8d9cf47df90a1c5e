"""Seeded programs in IR, full of joins that may or may not be worth splitting."""

import os
import random

_HEAD = """
target triple = "x86_64-pc-linux-gnu"
@state = internal global i32 1
@cells = internal global [8 x i32] zeroinitializer
@format = private constant [4 x i8] c"%u\\0A\\00"
declare i32 @printf(ptr, ...)

define i32 @observe(i32 %a, i32 %b, ptr %p) {
  %old = load i32, ptr @state
  %null = icmp eq ptr %p, null
  %base = select i1 %null, i32 31, i32 37
  %scaled = mul i32 %old, %base
  %shifted = shl i32 %b, 8
  %mixed = xor i32 %a, %shifted
  %new = add i32 %scaled, %mixed
  store i32 %new, ptr @state
  %high = lshr i32 %new, 5
  %small = and i32 %high, 3
  ret i32 %small
}

define void @peek(ptr %p) {
  %r = call i32 @observe(i32 1, i32 2, ptr %p)
  ret void
}
"""


class _Function:
    def __init__(self, rng):
        self.rng = rng
        self.lines = ["entry:"]
        self.block = "entry"
        self.count = 0

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def emit(self, text):
        self.lines.append(f"  {(name := self.fresh('%v'))} = {text}")
        return name

    def start(self, block):
        self.lines.append(f"{block}:")
        self.block = block

    def operand(self, values, constant_odds=0.2):
        return self.rng.randrange(3) if self.rng.random() < constant_odds else self.rng.choice(values[-3:] + values[:2])

    def condition(self, values):
        predicate = self.rng.choice(["eq", "eq", "ne", "ne", "ult"])
        if self.rng.random() < 0.3:
            return self.emit(f"icmp {predicate} ptr %p, null")
        return self.emit(f"icmp {predicate} i32 {self.operand(values, 0)}, {self.operand(values, 0.9)}")

    def call(self, values):
        return f"call i32 @observe(i32 {self.operand(values)}, i32 {self.operand(values)}, ptr %p)"

    def work(self, values):
        for _ in range(self.rng.randrange(4)):
            value = self.operand(values, 0)
            match self.rng.randrange(9):
                case 0:
                    values.append(self.emit(f"add i32 {value}, {self.operand(values)}"))
                case 1:
                    values.append(
                        self.emit(f"{self.rng.choice(['sdiv', 'udiv'])} i32 {value}, {self.rng.choice('23')}")
                    )
                case 2:
                    values.append(self.emit(f"zext i8 {self.emit(f'trunc i32 {value} to i8')} to i32"))
                case 3:
                    index = self.emit(f"and i32 {value}, 7")
                    self.lines.append(f"  store i32 5, ptr {self.emit(f'getelementptr i32, ptr @cells, i32 {index}')}")
                case 4:
                    values.append(self.emit("load i32, ptr @cells"))
                case 5:
                    self.lines.append("  call void @peek(ptr %p)")
                case _:
                    values.append(self.emit(self.call(values)))

    def branches(self, values, depth):
        """A chain of tests, with or without code on its sides, that ends in one join."""
        join, inputs = self.fresh("join"), []
        inner = values.copy()
        for _ in range(self.rng.choice([1, 1, 1, 2])):
            side, onward = self.rng.choice([join, self.fresh("side")]), self.fresh("next")
            targets = self.rng.sample([side, onward], 2)
            self.lines.append(f"  br i1 {self.condition(inner)}, label %{targets[0]}, label %{targets[1]}")
            if side != join and self.rng.random() < 0.2:
                self.start(side)
                self.lines.append("  ret i32 9")
            elif side != join:
                self.start(side)
                self.body(on_side := inner.copy(), depth + 1)
                self.lines.append(f"  br label %{join}")
                inputs.append((on_side, self.block))
            else:
                inputs.append((inner.copy(), self.block))
            self.start(onward)
            self.body(inner, depth + 1)
        self.lines.append(f"  br label %{join}")
        inputs.append((inner, self.block))
        self.start(join)
        for _ in range(self.rng.randrange(3)):
            values.append(self.emit("phi i32 " + ", ".join(f"[{self.operand(v, 0.6)}, %{b}]" for v, b in inputs)))

    def loop(self, values, depth):
        header, leave, before = self.fresh("loop"), self.fresh("leave"), self.block
        trips, carried, first = self.fresh("%v"), self.fresh("%v"), self.operand(values, 0.5)
        self.lines.append(f"  br label %{header}")
        self.start(header)
        phis_at = len(self.lines)
        values += [trips, carried]
        self.work(values)
        self.body(values, depth + 1)
        more = self.emit(f"add i32 {trips}, 1")
        self.lines.append(f"  br i1 {self.emit(f'icmp eq i32 {trips}, 2')}, label %{leave}, label %{header}")
        self.lines[phis_at:phis_at] = [
            f"  {trips} = phi i32 [0, %{before}], [{more}, %{self.block}]",
            f"  {carried} = phi i32 [{first}, %{before}], [{self.operand(values, 0.5)}, %{self.block}]",
        ]
        self.start(leave)

    def body(self, values, depth):
        for _ in range(self.rng.randrange(max(1, 3 - depth)) + (depth == 0)):
            (self.loop if self.rng.random() < 0.2 else self.branches)(values, depth)
            self.work(values)


def seeds(usually):
    """`make test-ir-long` asks for more."""
    return range(int(os.environ.get("HOTFOLD_TEST_SEEDS", usually)))


def generate(seed, functions=40):
    """A module whose `main` prints, for each function, a digest of every call made for a grid of arguments."""
    rng = random.Random(seed)
    text, main = [_HEAD], ["define i32 @main() {"]
    for number in range(functions):
        function, values = _Function(rng), ["%a", "%b"]
        function.body(values, 0)
        if rng.random() < 0.3:
            function.branches(values, 1)
            values.append(function.emit(f"musttail {function.call(values)}"))
        text += [f"define i32 @f{number}(i32 %a, i32 %b, ptr %p) {{", *function.lines, f"  ret i32 {values[-1]}", "}"]
        for case in range(18):
            pointer = "@cells" if case % 2 else "null"
            main.append(
                f"  %r{number}.{case} = call i32 @f{number}(i32 {case // 6}, i32 {case // 2 % 3}, ptr {pointer})"
            )
            main.append(f"  call i32 @observe(i32 %r{number}.{case}, i32 0, ptr null)")
        main.append(f"  %s{number} = load i32, ptr @state\n  call i32 (ptr, ...) @printf(ptr @format, i32 %s{number})")
    return "\n".join([*text, *main, "  ret i32 0", "}"])
