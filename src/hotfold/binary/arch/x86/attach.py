"""The start-up code of a counting copy, which maps its counters from the profile, and the guard of that mapping.

It makes raw system calls, and so needs no library, leaves `errno` alone, and works before the program is relocated.
It runs once, before the program can give up rights or install a seccomp filter, and forked children inherit its work.
It keeps no descriptor open. If no file can be used, the copy counts into private memory.
"""

from hotfold.binary.arch.x86.runtime import lines_of
from hotfold.profile import places, storage

MAX_SLOTS = 256
_SAVED = ("rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11")
_VARIABLE = b"\0HOTFOLD_PROFILE="
_DIVERTED = b"hotfold: This counting copy cannot use its profile, so it counts into "
_LOST = b"hotfold: This counting copy cannot use its profile, so its counts are lost.\n"
_NAMED, _SIBLING, _SPARE = range(3)  # The files that are tried, in order.
# All but SIGKILL, SIGSTOP and SIGSYS. By this mask one copy knows the guard of another.
_GUARD_MASK = ~(1 << 8 | 1 << 18 | 1 << 30)

_ENTER = """
    pushfq
    {push_all}
    push -1; cmp byte [rel ATTACHED], 0; jne restore
    mov rsi, rsp; mov rdx, rsp; xor edi, edi; mov r10d, 8; mov eax, 14; syscall  # Block all signals.
    lea rdi, [rel IS_FIRST_PROCESS]; mov esi, 4096; mov edx, 18; mov eax, 28; syscall  # MADV_WIPEONFORK
claim:
    xor eax, eax; mov ecx, 1; lock cmpxchg dword [rel CLAIMED], ecx; je claimed
    cmp byte [rel ATTACHED], 0; jne leave
    mov eax, 24; syscall; jmp claim  # Yield to the thread that is attaching.
claimed:
    mov dword [rel FILE], {named}
"""

# r9: bytes of the name matched; r10: bytes of the value copied.
_READ_VARIABLE = """
    mov edi, -100; lea rsi, [rel ENVIRON]; mov edx, 0x80000; mov eax, 257; syscall; test eax, eax; js default
    mov r8d, eax; mov r9d, 1; xor r10d, r10d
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
    lea rdi, [rel PATH]; mov byte [rdi+r10], al; inc r10d; cmp r10d, 4096; jb scan
searched:
    mov edi, r8d; mov eax, 3; syscall; test r10d, r10d; je default
    # A program with more rights than its caller must not write where the caller says: AT_SECURE must be seen to be 0.
    mov edi, -100; lea rsi, [rel AUXV]; mov edx, 0x80000; mov eax, 257; syscall; test eax, eax; js default
    mov edi, eax; lea rsi, [rel CHUNK]; mov edx, 4096; xor eax, eax; syscall; mov rdx, rax; mov eax, 3; syscall
vector:
    sub rdx, 16; js default
    add rsi, 16; cmp qword [rsi-16], 23; jne vector
    cmp qword [rsi-8], 0; jne default
    lea rdi, [rel PATH]; add rdi, r10; jmp open
"""

# `name` writes the text at rsi to the path at rdi. `open` takes the end of the path in rdi.
_OPEN = """
default:
    lea rsi, [rel DEFAULT_PATH]; lea rdi, [rel PATH]
name:
    movzx eax, byte [rsi]; mov byte [rdi], al; inc rsi; inc rdi; test eax, eax; jne name
    dec rdi
open:
    mov qword [rel PATH_END], rdi; cmp dword [rel FILE], {spare}; je open_spare
    mov edi, -100; lea rsi, [rel PATH]; mov edx, 0x80942; mov r10d, 0x1b6; mov eax, 257; syscall
    test eax, eax; js unusable
    mov r8d, eax; jmp opened
open_spare:
    # Anyone can write to that folder, so follow no link, and use only a file that is this user's.
    mov eax, 107; syscall; mov r9d, eax; sub rdi, {after_user}; mov ecx, 10
digit:
    xor edx, edx; div ecx; dec rdi; add byte [rdi], dl; test eax, eax; jne digit
    mov edi, -100; lea rsi, [rel PATH]; mov edx, 0xa0942; mov r10d, 0x180; mov eax, 257; syscall
    test eax, eax; js unusable
    mov r8d, eax; mov edi, eax; lea rsi, [rel CHUNK]; mov eax, 5; syscall; test eax, eax; jne close
    cmp r9d, dword [rsi+28]; jne close
"""

# r8 is the descriptor, and r9 the offset of a record.
_TAKE_SLOT = """
opened:
    mov edi, r8d; mov esi, 2; mov eax, 73; syscall  # flock
    xor esi, esi; mov edx, 2; mov eax, 8; syscall; mov r9, rax
    # Growing the file past the process's limit would kill it.
    xor edi, edi; mov esi, 1; xor edx, edx; lea r10, [rel ENTRY]; mov eax, 302; syscall; mov edi, r8d
    lea rax, [r9+{most_growth}]; cmp rax, qword [r10]; ja close
    test r9, r9; jne check
    lea rsi, [rel NEW_HEADER]; mov edx, 4096; xor r10d, r10d; mov eax, 18; syscall; mov r9, rax
check:
    lea rsi, [rel HEADER]; mov edx, {header_bytes}; xor r10d, r10d; mov eax, 17; syscall; cmp rax, rdx; jne close
    cmp r9, qword [rel HEADER+{end}]; jb close
    lea rdx, [rel NEW_HEADER]; mov rax, qword [rsi]; cmp rax, qword [rdx]; jne close
    mov ecx, 8
compare:
    mov rax, qword [rsi+rcx]; cmp rax, qword [rdx+rcx]; jne taken
    add ecx, 8; cmp ecx, {end}; jb compare
    mov r9d, 4096; mov dword [rel HAS_PLAN], 0; mov dword [rel SLOTS], 0
    mov eax, 39; syscall; mov dword [rel PROCESS], eax
search:
    cmp r9, qword [rel HEADER+{end}]; jae append
    mov edi, r8d; lea rsi, [rel ENTRY]; mov edx, 32; mov r10, r9; mov eax, 17; syscall; cmp rax, rdx; jne close
    mov rax, qword [rel ENTRY+{plan}]; cmp rax, qword [rel NEW_SLOT+{plan}]; jne next
    mov dword [rel HAS_PLAN], 1; cmp dword [rel ENTRY], {slot_kind}; jne next
    inc dword [rel SLOTS]; cmp dword [rel SLOTS], {max_slots}; je take
    mov edi, dword [rel ENTRY+{owner}]; test edi, edi; jle take
    cmp edi, dword [rel PROCESS]; je take  # Ours from before an exec.
    xor esi, esi; mov eax, 62; syscall; cmp eax, -3; je take  # Its owner is gone.
next:
    mov rax, qword [rel ENTRY+{size}]; test rax, rax; jle close
    add r9, rax; jmp search
append:
    mov edi, r8d; cmp dword [rel HAS_PLAN], 0; jne reserve
    lea rsi, [rel PLAN]; mov edx, {plan_bytes}; mov r10, r9; mov eax, 18; syscall; cmp rax, rdx; jne full
    add r9, rax
reserve:
    # The whole slot is written, since on a full disk a counter without a block behind it would fault.
    lea rsi, [rel SLOT]; mov edx, {slot_bytes}; mov r10, r9; mov eax, 18; syscall; cmp rax, rdx; jne full
    lea rsi, [rel NEW_SLOT]; mov edx, 32; mov eax, 18; syscall; cmp rax, rdx; jne full
    lea rax, [r9+{slot_bytes}]; lea rsi, [rel ENTRY]; mov qword [rsi], rax
    mov edx, 8; mov r10d, {end}; mov eax, 18; syscall; cmp rax, rdx; jne full
take:
    mov edi, r8d; lea rsi, [rel PROCESS]; mov edx, 4; lea r10, [r9+{owner}]; mov eax, 18; syscall
    lea rdi, [rel SLOT]; mov esi, {slot_bytes}; mov edx, 3; mov r10d, 0x11; mov eax, 9; syscall
    cmp rax, rdi; jne unmapped
    mov byte [rel IS_MAPPED], 1; jmp close
unmapped:
    mov r10d, 0x32; xor r9d, r9d; mov eax, 9; syscall; jmp close  # A failed mapping may have removed the old one.
full:
    mov rsi, qword [rel HEADER+{end}]; mov eax, 77; syscall; jmp close  # Give back what was half written.
taken:
    mov byte [rel IS_TAKEN], 1
close:
    mov edi, r8d; mov esi, 8; mov eax, 73; syscall  # The mapping would keep the lock.
    mov eax, 3; syscall; cmp byte [rel IS_MAPPED], 0; jne mapped
"""

_TRY_OTHERS = """
unusable:
    inc dword [rel FILE]; cmp dword [rel FILE], {spare}; ja tell
    je use_spare
    cmp byte [rel IS_TAKEN], 0; je unusable
    lea rsi, [rel SIBLING_SUFFIX]; mov rdi, qword [rel PATH_END]; jmp name
use_spare:
    lea rsi, [rel SPARE_PATH]; lea rdi, [rel PATH]; jmp name
mapped:
    # A handler of the program's own, or of its host's, stays.
    mov edi, 7; xor esi, esi; lea rdx, [rel ENTRY]; mov r10d, 8; mov eax, 13; syscall; test eax, eax; jne guarded
    mov rax, qword [rdx]; test rax, rax; je guard
    cmp qword [rdx+24], {guard_mask}; jne guarded
    lea rcx, [rel GUARD]; cmp rax, rcx; je guarded  # A library that is loaded again in the same place.
    mov qword [rel OTHER_GUARD], rax
guard:
    mov rsi, rdx; lea rax, [rel GUARD]; mov qword [rsi], rax; lea rax, [rel END_SIGNAL]; mov qword [rsi+16], rax
    mov qword [rsi+8], 0x0C000004; mov qword [rsi+24], {guard_mask}  # SA_ONSTACK, SA_RESTORER, SA_SIGINFO
    xor edx, edx; mov eax, 13; syscall
guarded:
    cmp dword [rel FILE], {spare}; jne attached
tell:
    # Descriptor 2 may be a log that is parsed, a socket or a data file, so only a terminal is told.
    mov edi, 2; mov esi, 0x5401; lea rdx, [rel CHUNK]; mov eax, 16; syscall; test eax, eax; jne attached
    lea rsi, [rel LOST]; mov edx, {lost_bytes}; cmp byte [rel IS_MAPPED], 0; je last_words
    lea rsi, [rel DIVERTED]; mov edx, {diverted_bytes}; mov eax, 1; syscall
    lea rsi, [rel PATH]; mov rdx, qword [rel PATH_END]; mov byte [rdx], 10; inc rdx; sub rdx, rsi
last_words:
    mov eax, 1; syscall
"""

_TRY_NO_OTHERS = """
unusable:
mapped:
"""

_LEAVE = """
attached:
    mov dword [rel IS_FIRST_PROCESS], -1; mov byte [rel ATTACHED], 1
leave:
    mov rsi, rsp; xor edx, edx; mov edi, 2; mov r10d, 8; mov eax, 14; syscall
restore:
    pop rax
    {pop_all}
    popfq
    ret
"""

# The handler of SIGBUS. If the profile was emptied under the counters, they go on in private memory.
_GUARD = """
    endbr64
    cmp dword [rsi+8], 0; jle not_ours  # It was sent, and has no address.
    mov rax, qword [rsi+16]; lea rcx, [rel SLOT]; sub rax, rcx; cmp rax, {slot_bytes}; jae not_ours
    mov rdi, rcx; mov esi, {slot_bytes}; mov edx, 3; mov r10d, 0x32; mov r8, -1; xor r9d, r9d; mov eax, 9; syscall
    cmp rax, rdi; jne die
    ret
not_ours:
    mov rax, qword [rel OTHER_GUARD]; test rax, rax; je die
    jmp rax
die:
    mov edi, 7; lea rsi, [rel DEFAULT_ACTION]; xor edx, edx; mov r10d, 8; mov eax, 13; syscall
    mov eax, 186; syscall; mov edi, eax; mov esi, 7; mov eax, 200; syscall  # It arrives once the handler returns.
    ret
"""
END_SIGNAL_LINES = ["mov eax, 15", "syscall"]


def constants(code_id: bytes, records: bytes, slot_header: bytes, profile: bytes) -> dict[str, bytes]:
    """What `attach_lines` names."""
    texts = {
        "DEFAULT_PATH": profile,
        "SIBLING_SUFFIX": places.sibling_suffix(code_id).encode(),
        "SPARE_PATH": places.spare_path(code_id, profile, 0).encode(),
        "ENVIRON": b"/proc/self/environ",
        "AUXV": b"/proc/self/auxv",
        "VARIABLE": _VARIABLE,
        "DIVERTED": _DIVERTED,
        "LOST": _LOST,
    }
    tables = {"NEW_HEADER": storage.header_page(code_id), "PLAN": records, "NEW_SLOT": slot_header}
    return tables | {name: text + b"\0" for name, text in texts.items()}


def attach_lines(plan_bytes: int, slot_bytes: int, is_private: bool) -> list[str]:
    """A private profile is the only file that is tried, and gets no guard."""
    steps = (_OPEN, _TAKE_SLOT, _TRY_NO_OTHERS) if is_private else (_READ_VARIABLE, _OPEN, _TAKE_SLOT, _TRY_OTHERS)
    text = "".join((_ENTER, *steps, _LEAVE)).format(
        push_all="; ".join(f"push {register}" for register in _SAVED),
        pop_all="; ".join(f"pop {register}" for register in reversed(_SAVED)),
        named=_NAMED,
        spare=_SPARE,
        after_user=len(places.SPARE_SUFFIX),
        variable_bytes=len(_VARIABLE),
        lost_bytes=len(_LOST),
        diverted_bytes=len(_DIVERTED),
        guard_mask=_GUARD_MASK,
        header_bytes=storage.HEADER.size,
        end=storage.END_FIELD,
        owner=storage.OWNER_FIELD,
        size=storage.SIZE_FIELD,
        plan=storage.PLAN_FIELD,
        slot_kind=storage.SLOT,
        max_slots=MAX_SLOTS,
        plan_bytes=plan_bytes,
        slot_bytes=slot_bytes,
        most_growth=storage.PAGE_BYTES + plan_bytes + slot_bytes,
    )
    return lines_of(text)


def guard_lines(slot_bytes: int) -> list[str]:
    return lines_of(_GUARD.format(slot_bytes=slot_bytes))


def hook_lines(goes_on: bool) -> list[str]:
    """Attach, and then go on to `ORIGINAL` or return."""
    return ["endbr64", "call ATTACH", "jmp ORIGINAL" if goes_on else "ret"]
