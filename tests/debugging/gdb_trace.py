"""Runs inside gdb: step through `work`, and write what every frame shows at each instruction to $TRACE.

If $MARKS_UNSET is 1, each function starts with a stack full of the byte 0x5A.
"""

import json
import os

import gdb


def text_of(read):
    try:
        value = read()
        return None if value.is_optimized_out else value.format_string(symbols=False)
    except gdb.error:
        return None


def variables(frame):
    found, block = {}, frame.block()
    while True:
        for symbol in block:
            if symbol.is_variable or symbol.is_argument:
                found.setdefault(symbol.name, text_of(lambda symbol=symbol: symbol.value(frame)))
        if block.function:
            return found
        block = block.superblock


def frames():
    frame = gdb.newest_frame()
    while frame.name() != "main":
        if frame.type() != gdb.TAILCALL_FRAME:
            yield frame.name(), variables(frame)
        frame = frame.older()


gdb.execute("break main")
gdb.execute("run")
base = int(gdb.execute("info proc mappings", to_string=True).split("0x")[1].split()[0], 16)
base = 0 if base < 1 << 32 else base
gdb.execute("delete")
while gdb.newest_frame().name() != "work":
    gdb.execute("nexti" if "strtol" in gdb.execute("x/i $pc", to_string=True) else "stepi", to_string=True)
steps, top = [], int(gdb.parse_and_eval("$sp"))
while (stack := int(gdb.parse_and_eval("$sp"))) <= top:
    if os.environ["MARKS_UNSET"] == "1" and gdb.execute("info symbol $pc", to_string=True).split()[1] == "in":
        gdb.selected_inferior().write_memory(stack - 256, b"Z" * 256)
    steps.append((gdb.newest_frame().pc() - base, stack, list(frames())))
    gdb.execute("stepi", to_string=True)
with open(os.environ["TRACE"], "w") as stream:
    json.dump(steps, stream)
