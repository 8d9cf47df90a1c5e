"""The code that a counting copy carries: its counters, and the two routines behind them.

It makes raw system calls, and so needs no library, leaves `errno` alone, and works before the program is relocated.
It keeps no descriptor open. If the profile cannot be opened, or is another program's, it counts into private memory.
"""

import re

from hotfold.binary import fixups
from hotfold.binary.x86 import instructions as x86
from hotfold.binary.x86.snippets import Snippet, below_red_zone, push_target, snippet, uses
from hotfold.profile import storage

ATTACH, RECORD = 1, 2
"""The addresses by which fixups name the routines. No function lies there."""
MAX_SLOTS = 256
_ATTACHED = 2
_PAGE = storage.PAGE_BYTES

# The runtime's memory. A fork wipes the first page, which is how the child knows to take a slot of its own.
_VARIABLES = {"STATE": 0, "PATH": _PAGE, "HAS_PLAN": _PAGE + 8, "SLOTS": _PAGE + 16, "CREATE": _PAGE + 24}
_VARIABLES |= {"HEADER": _PAGE + 64, "ENTRY": _PAGE + 128, "CHUNK": 2 * _PAGE, "TEXT": 3 * _PAGE, "SLOT": 6 * _PAGE}
COUNTERS_OFFSET = _VARIABLES["SLOT"] + storage.RECORD.size
CONSTANTS = ("NEW_HEADER", "PLAN", "NEW_SLOT", "DEFAULT_PATH", "ENVIRON", "VARIABLE")

_SAVED = ("rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11")
_EXACT_CALLS = 4096

# While the file is open, r8 is its descriptor and r9 the offset of a record.
_ATTACH = """
    pushfq
    {push_all}
    push -1; mov rsi, rsp; mov rdx, rsp; mov edi, 0; mov r10d, 8; mov eax, 14; syscall  # Block all signals.
    lea rdi, [rel STATE]; mov esi, 4096; mov edx, 18; mov eax, 28; syscall  # MADV_WIPEONFORK
claim:
    xor eax, eax; mov ecx, 1; lock cmpxchg dword [rel STATE], ecx; je claimed
    cmp eax, {attached}; je leave
    mov eax, 24; syscall; jmp claim  # Yield to the thread that is attaching.
claimed:
    mov dword [rel CREATE], 0
    cmp qword [rel PATH], 0; jne open
    mov dword [rel CREATE], 0x40
    lea rax, [rel DEFAULT_PATH]; mov qword [rel PATH], rax
    # A set-ID program must not write where its caller says.
    mov eax, 102; syscall; mov rdx, rax; mov eax, 107; syscall; cmp rax, rdx; jne open
    mov eax, 104; syscall; mov rdx, rax; mov eax, 108; syscall; cmp rax, rdx; jne open
    lea rdi, [rel ENVIRON]; mov esi, 0x80000; mov eax, 2; syscall; test eax, eax; js open
    mov r8d, eax; mov r9d, 1; xor r10d, r10d  # r9: bytes of the name matched; r10: bytes of the value copied.
refill:
    mov edi, r8d; lea rsi, [rel CHUNK]; mov edx, 4096; xor eax, eax; syscall; test rax, rax; jle searched
    lea rdx, [rsi+rax]
scan:
    cmp rsi, rdx; je refill
    movzx eax, byte [rsi]; inc rsi
    lea rdi, [rel VARIABLE]; movzx ecx, byte [rdi+r9]; cmp r9d, {variable_bytes}; je copy
    inc r9d; cmp eax, ecx; je scan
    xor r9d, r9d; test eax, eax; sete r9l; jmp scan
copy:
    test eax, eax; je searched
    lea rdi, [rel TEXT+4096]; mov byte [rdi+r10], al; inc r10d; cmp r10d, 4096; jb scan
searched:
    mov edi, r8d; mov eax, 3; syscall
    lea r9, [rel TEXT+4096]; cmp byte [r9], 0; je open
    mov qword [rel PATH], r9; cmp byte [r9], 47; je open
    # Children may change folder, so put the current one in front.
    lea rdi, [rel CHUNK]; mov esi, 4096; mov eax, 79; syscall; test rax, rax; jle open
    mov byte [rdi+rax-1], 47
prepend:
    dec r9; movzx ecx, byte [rdi+rax-1]; mov byte [r9], cl; dec rax; jne prepend
    mov qword [rel PATH], r9
open:
    mov rdi, qword [rel PATH]; mov esi, dword [rel CREATE]; or esi, 0x80902; mov edx, 0x1b6; mov eax, 2; syscall
    test eax, eax; js attached
    mov r8d, eax; mov edi, eax; mov esi, 2; mov eax, 73; syscall  # flock
    mov edi, r8d; xor esi, esi; mov edx, 2; mov eax, 8; syscall; mov r9, rax
    # Growing the file past the process's limit would kill it.
    mov edi, 1; lea rsi, [rel ENTRY]; mov eax, 97; syscall; mov edi, r8d
    lea rax, [r9+{most_growth}]; cmp rax, qword [rsi]; ja close
    test r9, r9; jne check
    lea rsi, [rel NEW_HEADER]; mov edx, 4096; xor r10d, r10d; mov eax, 18; syscall; mov r9, rax
check:
    lea rsi, [rel HEADER]; mov edx, {header_bytes}; xor r10d, r10d; mov eax, 17; syscall; cmp rax, rdx; jne close
    cmp r9, qword [rel HEADER+{end}]; jb close
    lea rdx, [rel NEW_HEADER]; xor ecx, ecx
compare:
    mov rax, qword [rsi+rcx]; cmp rax, qword [rdx+rcx]; jne close
    add ecx, 8; cmp ecx, {end}; jb compare
    mov r9d, 4096; mov dword [rel HAS_PLAN], 0; mov dword [rel SLOTS], 0
search:
    cmp r9, qword [rel HEADER+{end}]; jae append
    mov edi, r8d; lea rsi, [rel ENTRY]; mov edx, 32; mov r10, r9; mov eax, 17; syscall; cmp rax, rdx; jne close
    mov rax, qword [rel ENTRY+{plan}]; cmp rax, qword [rel NEW_SLOT+{plan}]; jne next
    mov dword [rel HAS_PLAN], 1; cmp dword [rel ENTRY], {slot_kind}; jne next
    inc dword [rel SLOTS]; cmp dword [rel SLOTS], {max_slots}; je take
    mov edi, dword [rel ENTRY+{owner}]; test edi, edi; jle take
    mov eax, 39; syscall; cmp eax, edi; je take  # Ours from before an exec.
    xor esi, esi; mov eax, 62; syscall; cmp eax, -3; je take  # Its owner is gone.
next:
    mov rax, qword [rel ENTRY+{size}]; test rax, rax; jle close
    add r9, rax; jmp search
append:
    mov edi, r8d; mov rsi, r9; mov eax, 77; syscall  # Drop what a killed process left half written.
    cmp dword [rel HAS_PLAN], 0; jne reserve
    lea rsi, [rel PLAN]; mov edx, {plan_bytes}; mov r10, r9; mov eax, 18; syscall; cmp rax, rdx; jne close
    add r9, rax
reserve:
    # On a full disk, a counter without a block behind it would kill the program.
    xor esi, esi; mov rdx, r9; mov r10d, {slot_bytes}; mov eax, 285; syscall; test eax, eax; je reserved
    cmp eax, -95; jne close
    lea rsi, [r9+r10]; mov eax, 77; syscall; test eax, eax; jne close
reserved:
    lea rsi, [rel NEW_SLOT]; mov edx, 32; mov r10, r9; mov eax, 18; syscall; cmp rax, rdx; jne close
    lea rax, [r9+{slot_bytes}]; lea rsi, [rel ENTRY]; mov qword [rsi], rax
    mov edx, 8; mov r10d, {end}; mov eax, 18; syscall; cmp rax, rdx; jne close
take:
    lea rdi, [rel SLOT]; mov esi, {slot_bytes}; mov edx, 3; mov r10d, 0x11; mov eax, 9; syscall
    cmp rax, rdi; jne unmapped
    mov eax, 39; syscall; mov dword [rdi+{owner}], eax; jmp close
unmapped:
    mov r10d, 0x32; xor r9d, r9d; mov eax, 9; syscall  # A failed mapping may have removed the old one.
close:
    mov edi, r8d; mov esi, 8; mov eax, 73; syscall  # The mapping would keep the lock.
    mov eax, 3; syscall
attached:
    mov dword [rel STATE], {attached}
leave:
    mov rsi, rsp; xor edx, edx; mov edi, 2; mov r10d, 8; mov eax, 14; syscall
    pop rax
    {pop_all}
    popfq
    ret
"""

# The caller pushed the target, and then the number of its counter plus one. That counter's low half is how many more
# calls the site may skip, and its high half how many were recorded.
_RECORD = """
    push rax; push rcx; push rdx; push rsi; push rdi
    mov rcx, qword [rsp+56]; lea rax, [rel IMAGE]; sub rcx, rax; cmp rcx, {image_end}; jb inside
    xor ecx, ecx
inside:
    mov eax, dword [rsp+48]; lea rdx, [rel SLOT+{counters}]; lea rdx, [rdx+rax*8-8]
    mov edi, 1; mov esi, dword [rdx+4]; inc esi; mov dword [rdx+4], esi; cmp esi, {exact_calls}; jbe weighed
    # This call stands for itself and for the next few, whose number varies so as not to fall in step with a pattern.
    imul edi, esi, 0x2545F491; mov esi, edi; shr esi, 15; xor edi, esi; imul edi, edi, 0x2C1B3C6D; shr edi, 26; inc edi
weighed:
    lea esi, [rdi-1]; mov dword [rdx], esi
    imul edx, eax, 0x2545F491; add edx, ecx; imul edx, edx, -0x61C8864F; shr edx, {hash_shift}; shl edx, 4
    shl rax, 32; or rcx, rax; lea rax, [rel SLOT+{targets}]; add rdx, rax; mov esi, {probes}
probe:
    mov rax, qword [rdx]; cmp rax, rcx; je found
    test rax, rax; jne occupied
    lock cmpxchg qword [rdx], rcx; jmp probe
occupied:
    add rdx, 16; dec esi; jne probe
    jmp leave
found:
    {lock}add qword [rdx+8], rdi
leave:
    pop rdi; pop rsi; pop rdx; pop rcx; pop rax
    ret 16
"""
PROBES = 32
"""The hash table has this many entries after the last one that a hash can name."""
_VARIABLE = b"\0HOTFOLD_PROFILE="


def constants(header: bytes, plan: bytes, slot_header: bytes, default_path: bytes) -> list[bytes]:
    """In the order of `CONSTANTS`."""
    return [header, plan, slot_header, default_path + b"\0", b"/proc/self/environ\0", _VARIABLE + b"\0"]


def attach_lines(plan_bytes: int, slot_bytes: int) -> list[str]:
    return _lines(
        _ATTACH.format(
            push_all="; ".join(f"push {register}" for register in _SAVED),
            pop_all="; ".join(f"pop {register}" for register in reversed(_SAVED)),
            attached=_ATTACHED,
            variable_bytes=len(_VARIABLE),
            header_bytes=storage.HEADER.size,
            end=storage.END_FIELD,
            owner=storage.OWNER_FIELD,
            size=storage.SIZE_FIELD,
            plan=storage.PLAN_FIELD,
            slot_kind=storage.SLOT,
            max_slots=MAX_SLOTS,
            plan_bytes=plan_bytes,
            slot_bytes=slot_bytes,
            most_growth=_PAGE + plan_bytes + slot_bytes,
        )
    )


def record_lines(image_end: int, counter_bytes: int, hash_bits: int, exact: bool) -> list[str]:
    return _lines(
        _RECORD.format(
            image_end=image_end,
            counters=storage.RECORD.size,
            targets=storage.RECORD.size + counter_bytes,
            exact_calls=-1 if exact else _EXACT_CALLS,
            hash_shift=32 - hash_bits,
            probes=PROBES,
            lock="lock " * exact,
        )
    )


def _lines(text: str) -> list[str]:
    return [line.strip() for line in re.split("[;\n]", re.sub("#.*", "", text)) if line.strip()]


def line_snippet(line: str) -> Snippet:
    name = next(iter(re.findall(r"rel ([A-Z_]+)", line)), "")
    if name in CONSTANTS:
        return snippet(line, fixups.TABLE, CONSTANTS.index(name))
    return snippet(line, fixups.DATA, _VARIABLES[name]) if name in _VARIABLES else snippet(line)


def stack_change(line: str) -> int:
    return 8 if line.startswith("push") else -8 if line.startswith("pop") else 0


def condition_named(mnemonic: str) -> int:
    return x86.condition_of(x86.decode(snippet(f"{mnemonic} LABEL").data)[0])


def count(counter: int, keep_flags: bool, exact: bool) -> list[Snippet]:
    increment = snippet("lock " * exact + "inc qword [rel N]", fixups.COUNTER, counter)
    if not keep_flags:
        return [increment]
    if exact:
        return below_red_zone([snippet("pushfq"), increment._replace(depth=8), snippet("popfq", depth=8)])
    steps = ("mov rax, qword [rel N]", "lea rax, [rax+1]", "mov qword [rel N], rax", "pop rax")
    return below_red_zone([snippet("push rax"), *(snippet(step, fixups.COUNTER, counter, depth=8) for step in steps)])


def test_attached() -> Snippet:
    """Compares equal if the process has its slot."""
    return line_snippet(f"cmp byte [rel STATE], {_ATTACHED}")


def call_attach() -> list[Snippet]:
    return below_red_zone([snippet("call ROUTINE", fixups.CODE, ATTACH)])


def record_target(transfer: Snippet, counter: int, is_jump: bool, exact: bool) -> list[Snippet]:
    """Note where an indirect call or jump goes. A call is about to overwrite the red zone anyway."""
    push = push_target(transfer)
    if push is None or (is_jump and uses(transfer.data, x86.RSP)):
        return []
    steps = [
        push,
        snippet("push NUMBER", fixups.COUNTER_NUMBER, counter, 1, 8),
        snippet("call R", fixups.CODE, RECORD, depth=16),
    ]
    steps = below_red_zone(steps) if is_jump else steps
    if exact:
        return steps
    skip = b"\x79" + bytes([sum(len(step.data) for step in steps)])  # jns
    return [snippet("dec dword [rel N]", fixups.COUNTER, counter), Snippet(skip), *steps]


def forks(data: bytes) -> bool:
    """Whether these instructions name the system call `fork` or `clone`."""
    return any(snippet(f"mov eax, {number}").data in data for number in (56, 57))
