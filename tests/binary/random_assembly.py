"""Seeded functions in assembly, with more frames, moves and live registers than a compiler would write.

Every register goes into the result, at each return to `subject` and at each call of `observe`. They need `-no-pie`.
"""

import random

SCRATCH = ["rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11"]
KEPT = ["rbx", "r12", "r13", "r14", "r15"]
_FUNCTIONS = 12
_CONDITIONS = ["e", "ne", "b", "ae", "l", "ge", "g", "be", "s", "np"]
_FOLD = "; ".join(f"rol qword ptr [memory], 7; add [memory], {each}" for each in SCRATCH + KEPT)


def part(register, bits):
    if register[1].isdigit():
        return register + {64: "", 32: "d", 16: "w", 8: "b"}[bits]
    return {64: register, 32: "e" + register[1:], 16: register[1:], 8: register[1:].rstrip("x") + "l"}[bits]


def pushes(registers):
    return "".join(f"push {each}; .cfi_adjust_cfa_offset 8; .cfi_rel_offset {each}, 0; " for each in registers)


def pops(registers):
    return "".join(f"pop {each}; .cfi_adjust_cfa_offset -8; .cfi_restore {each}; " for each in reversed(registers))


def functions(seed):
    """For `assembled`."""
    generator = random.Random(seed)
    spread = "; ".join(f"imul {each}, rax, {generator.getrandbits(30)}" for each in [*KEPT, *SCRATCH[::-1]])
    calls = "; ".join(f"call f{number}; {_FOLD}" for number in range(_FUNCTIONS - 4, _FUNCTIONS))
    start = ".lcomm memory, 128; .lcomm step, 8; mov eax, edi; mov [step], rax"
    return {
        "subject": f"{pushes(KEPT)} {start}; {spread}; {calls}; mov eax, [memory]; {pops(KEPT)} ret",
        # Nothing inlines a stack protector's load.
        "observe": f"cmp rax, fs:0x28; {_FOLD}; ret",
        **{f"f{number}": _Function(generator, number).text() for number in range(_FUNCTIONS)},
    }


class _Function:
    def __init__(self, generator, number):
        self.pick, self.between, self.number, self.labels = generator.choice, generator.randint, number, 0
        self.saved, self.slots = generator.sample(KEPT, self.pick([0, 1, 2, 3, 5])), self.pick([0, 0, 1, 2, 5])
        self.has_pointer = generator.random() < 0.25
        self.registers = generator.sample(SCRATCH, self.between(3, len(SCRATCH))) + self.saved

    def text(self):
        size = 8 * self.slots
        if self.has_pointer:
            start = f"{pushes(['rbp'])} mov rbp, rsp; .cfi_def_cfa_register rbp; "
            start += "".join(f"push {each}; .cfi_offset {each}, {-24 - 8 * at}; " for at, each in enumerate(self.saved))
            start += f"sub rsp, {size}; "
            end = f"lea rsp, [rbp - {8 * len(self.saved)}]; " + "".join(f"pop {each}; " for each in self.saved[::-1])
            self.end = end + "pop rbp; .cfi_def_cfa rsp, 8"
        else:
            start = f"{pushes(self.saved)} sub rsp, {size}; .cfi_adjust_cfa_offset {size}; "
            self.end = f"add rsp, {size}; .cfi_adjust_cfa_offset {-size}; {pops(self.saved)}"
        start += "".join(f"mov [rsp + {8 * slot}], {self.register()}; " for slot in range(self.slots))
        return f"{start} {self.block(2)}; {self.leave()}"

    def leave(self):
        transfer = self.pick(["ret"] * 4 + [f"jmp {self.callee()}"])
        return f".cfi_remember_state; {self.end}; {transfer}; .cfi_restore_state"

    def callee(self):
        return f"f{self.between(max(self.number - 6, 0) // 2, self.number - 1)}" if self.number else "observe"

    def label(self):
        self.labels += 1
        return f".L{self.number}_{self.labels}"

    def register(self, bits=64):
        return part(self.pick(self.registers), bits)

    def constant(self):
        return self.pick([0, 0, 1, -1, 8, 100, self.between(-(1 << 31), 1 << 30) >> self.between(0, 24)])

    def word(self):
        if not self.slots or self.between(0, 3) == 0:
            return f"[memory + {8 * self.between(1, 15)}]"
        slot = self.between(0, self.slots - 1)
        from_pointer = self.has_pointer and self.between(0, 1)
        return f"[rbp - {8 * (len(self.saved) + self.slots - slot)}]" if from_pointer else f"[rsp + {8 * slot}]"

    def move(self):
        bits, register = self.pick([64, 64, 32]), self.register
        return self.pick(
            [
                *[f"mov {register(bits)}, {register(bits)}"] * 3,
                f"mov {register(bits)}, {self.constant()}",
                f"mov {register(8)}, {self.between(0, 2)}",
                f"lea {register(bits)}, [{register()} + {self.constant()}]",
                f"lea {register()}, [rip + memory]",
                f"movzx {register(32)}, {register(self.pick([8, 16]))}",
                f"mov {register(bits)}, {self.word()}",
                f"mov {self.word()}, {register(bits)}",
                f"mov qword ptr {self.word()}, {self.constant()}",
            ]
        )

    def computation(self):
        bits, register, one = self.pick([64, 64, 32, 32, 8]), self.register, self.pick(self.registers)
        name, condition = self.pick(["add", "sub", "xor", "and", "or"]), self.pick(_CONDITIONS)
        return self.pick(
            [
                *[f"{name} {register(bits)}, {register(bits)}"] * 2,
                f"{name} {register()}, {self.constant()}",
                f"{name} {self.word()}, {register(bits)}",
                f"{name} {register(bits)}, {self.word()}",
                f"xor {part(one, 32)}, {part(one, 32)}",
                f"{self.pick(['inc', 'dec', 'neg', 'not'])} {register(bits)}",
                f"{self.pick(['shl', 'shr', 'sar', 'rol'])} {register(bits)}, {self.pick(['cl', 1, 5])}",
                f"imul {register()}, {self.pick([register(), '[step]'])}",
                f"mul {register()}",
                f"movsxd {register()}, {register(32)}",
                f"lea {register()}, [{register()} + {register()} * 4 + 3]",
                f"movq xmm0, {register()}; movq {register()}, xmm0",
                f"and {one}, 56; add {one}, 8; add {register()}, [memory + {one}]",
                f"{self.test()}; set{condition} {register(8)}",
                f"{self.test()}; cmov{condition} {register()}, {register()}",
            ]
        )

    def test(self):
        one, bits = self.pick(self.registers[:3]), self.pick([64, 32, 8])
        tests = [f"test {part(one, bits)}, {part(one, bits)}", f"cmp {one}, 1", f"cmp {one}, {self.register()}"]
        return "; ".join([self.pick(tests), *[self.move()] * self.between(0, 1)])

    def skip_to(self, label):
        """The last never fails in training."""
        mask = self.pick([1, 7, 31]) << self.between(0, 3)
        often = f"{self.test()}; j{self.pick(_CONDITIONS)}", f"test byte ptr [step], {mask}; jnz"
        return f"{self.pick([*often, *often, 'cmp dword ptr [step], 1000; jb'])} {label}"

    def block(self, depth):
        return "; ".join(self.statement(depth) for _ in range(self.between(2, 5)))

    def statement(self, depth):
        kind, label, other = self.between(0, 13 if depth else 8), self.label(), self.label()
        if kind < 8:
            return self.move() if kind < 4 else self.computation()
        if kind < 10:
            return f"call {self.callee()}" if self.number > 2 and depth else self.move()
        if kind == 10:
            return f"{self.skip_to(label)}; {self.block(0)}; {self.pick(['call observe', self.leave()])}; {label}:"
        if kind == 13 and self.saved and self.saved[-1] == self.registers[-1] and len(self.registers) > 3:
            counter = self.registers.pop()
            body = self.block(depth - 1)
            self.registers.append(counter)
            return f"and {counter}, {self.pick([1, 3])}; {label}: {body}; dec {counter}; jns {label}"
        ways = self.block(depth - 1), self.block(depth - 1)
        return f"{self.skip_to(label)}; {ways[0]}; jmp {other}; {label}: {ways[1]}; {other}:"
