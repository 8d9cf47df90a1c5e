"""Runs inside gdb: step through `work`, and compare each backtrace with the calls that were really made."""

import json

import gdb

KEPT = ("rsp", "rbx", "rbp", "r12", "r13", "r14", "r15")


def registers(frame):
    return [int(frame.read_register(name)) for name in KEPT]


def backtrace():
    frame = gdb.newest_frame()
    while frame:
        if frame.type() == gdb.NORMAL_FRAME:
            yield frame
        frame = frame.older()


def step(calls):
    frame = gdb.newest_frame()
    (instruction,) = frame.architecture().disassemble(frame.pc())
    if "call" in instruction["asm"].split()[:2]:
        calls.append((frame.pc() + instruction["length"], registers(frame)))
    gdb.execute("stepi", to_string=True)
    if calls and gdb.newest_frame().pc() == calls[-1][0]:
        calls.pop()


for command in ("set backtrace past-main", "tbreak strtol", "run", "finish"):
    gdb.execute(command, to_string=True)
calls, result = [], {"moved": 0, "wrong": [], "names": []}
while not calls:  # The call of `work`.
    step(calls)
while calls:
    frames = [frame for frame, _ in zip(backtrace(), range(len(calls) + 1), strict=False)]
    place = gdb.execute("info symbol $pc", to_string=True)
    result["moved"] += ".hotfold.old" not in place and ".hotfold." in place
    result["names"] = sorted({*result["names"], *(frame.name() or "??" for frame in frames)})
    if [(frame.pc(), registers(frame)) for frame in frames[1:]] != calls[::-1]:
        result["wrong"].append(place)
    step(calls)
print("\nresult", json.dumps(result))
