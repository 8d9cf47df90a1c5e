# The rare cases of `call_paths.s`: opening the recording, giving a thread a lane, and getting memory.
# They make raw system calls, and so need no library and leave `errno` alone. No descriptor stays open.

.equ SYS_stat, 4
.equ SYS_exit_group, 231
.equ MADV_POPULATE_WRITE, 23
.equ MAP_NORESERVE, 0x4000
.equ EINVAL, 22
.equ st_ino, 8

.macro push_all
    push rax
    push rcx
    push rdx
    push rsi
    push rdi
    push r8
    push r9
    push r10
    push r11

.macro pop_all
    pop r11
    pop r10
    pop r9
    pop r8
    pop rdi
    pop rsi
    pop rdx
    pop rcx
    pop rax

# As the file is loaded, before the program can give up its rights.
.routine ATTACH
    pushfq
    call CLAIM_LANE
    popfq
    ret

.routine CLAIM_LANE
    push_all
    push -1                             # A mask of all signals, and then the old mask.
    mov rsi, rsp
    mov rdx, rsp
    xor edi, edi                        # SIG_BLOCK
    mov r10d, SIGSET_BYTES
    mov eax, SYS_rt_sigprocmask
    syscall

    lea rdi, [rel OWN_PID]              # A forked child finds it zero.
    mov esi, PAGE_BYTES
    mov edx, MADV_WIPEONFORK
    mov eax, SYS_madvise
    syscall
    mov eax, SYS_getpid
    syscall
    mov dword [rel OWN_PID], eax
    cmp qword [rel OWN_TABLE], 0
    jne opened
    call OPEN_RECORDING
opened:

# r8: this thread, as an owner: its namespace and its ID.
    lea rdi, [rel NAMESPACE_PATH]
    lea rsi, [rel STATUS]
    mov eax, SYS_stat
    syscall
    mov r8, qword [rsi+st_ino]
    shl r8, 32
    mov eax, SYS_gettid
    syscall
    or r8, rax
    rdgsbase rdx
    test rdx, rdx
    je search
    cmp r8, qword [rdx+OWNER]
    je owned

# Look for a lane whose owner has ended, or was this thread before an `exec`. r9: the recording. rdx: a lane.
search:
    mov r9, qword [rel RECORDING]
    mov edx, dword [r9+LANES]
try:
    test edx, edx
    je add
    add rdx, r9
    mov r10, qword [rdx+OWNER]
    mov rax, r10
    xor rax, r8
    je take
    shr rax, 32
    jne next                            # Its ID means nothing here.
    mov edi, r10d
    xor esi, esi
    mov eax, SYS_kill
    syscall
    cmp eax, -ESRCH
    jne next
take:
    mov rax, r10
    lock cmpxchg qword [rdx+OWNER], r8
    je start
next:
    mov edx, dword [rdx+NEXT_LANE]
    jmp try

add:
    mov ecx, CAPACITY
    call TAKE_CHUNK
    test eax, eax
    je do_without
    lea rdx, [r9+rax]
    mov dword [rdx+FREE], FIRST_NODE
    mov dword [rdx+LANE], eax
    mov qword [rdx+OWNER], r8
    mov ecx, eax
    mov eax, dword [r9+LANES]
publish:
    mov dword [rdx+NEXT_LANE], eax
    lock cmpxchg dword [r9+LANES], ecx
    jne publish
    jmp start
do_without:                             # A lane in private memory, whose number is 0.
    lock inc dword [r9+LOST_THREADS]
    mov esi, CHUNK_BYTES
    call MAP_PRIVATE_MEMORY
    mov rdx, rax
    mov dword [rdx+FREE], BUCKETS
    mov qword [rdx+OWNER], r8

start:
    wrgsbase rdx
    mov ecx, dword [rdx+CURRENT]
    xor eax, eax
    xchg qword [rdx+COUNT], rax
    add qword [rdx+rcx+INSTRUCTIONS], rax
    xor eax, eax
    mov dword [rdx+CURRENT], eax
    mov qword [rdx+FOREIGN], rax
    mov qword [rdx+EXPECTED], rax
    mov qword [rdx+TAIL_TARGET], rax
    mov rax, qword [rel OWN_TABLE]
    mov qword [rdx+TABLE], rax
owned:
    rdfsbase rax
    mov qword [rdx+THREAD], rax
    mov eax, dword [rel OWN_PID]
    mov dword [rdx+PID], eax

    mov rsi, rsp
    xor edx, edx
    mov edi, SIG_SETMASK
    mov r10d, SIGSET_BYTES
    mov eax, SYS_rt_sigprocmask
    syscall
    pop rax
    pop_all
    ret

# Sets RECORDING and OWN_TABLE, to those of another copy in this process if there is one. Changes what a call may.
.routine OPEN_RECORDING
    rdgsbase r9
    test r9, r9
    je open
    cmp eax, dword [r9+PID]
    jne open
    mov rax, qword [r9+TABLE]
    mov ecx, dword [r9+LANE]
    sub r9, rcx
    test ecx, ecx
    jne publish
open:
    mov edi, AT_FDCWD
    lea rsi, [rel RECORDING_PATH]
    mov edx, O_RDWR|O_NOCTTY|O_NONBLOCK|O_CLOEXEC
    mov eax, SYS_openat
    syscall
    test eax, eax
    js unusable
    mov r8d, eax
    mov edi, eax
    xor esi, esi
    mov edx, SEEK_END
    mov eax, SYS_lseek
    syscall
    xor edi, edi
    mov rsi, rax
    mov edx, PROT_READ|PROT_WRITE
    mov r10d, MAP_SHARED
    xor r9d, r9d
    mov eax, SYS_mmap
    syscall
    mov r9, rax
    mov edi, r8d
    mov eax, SYS_close
    syscall
    test r9, r9
    js unusable
    mov rax, qword [rel OWN_RUN]
    cmp rax, qword [r9+RUN]
    je mapped
unusable:                               # A blank header has room for nothing.
    lea rsi, [rel UNUSABLE]
    mov edx, UNUSABLE_BYTES
    mov edi, STDERR
    mov eax, SYS_write
    syscall
    mov esi, PAGE_BYTES
    call MAP_PRIVATE_MEMORY
    mov r9, rax
mapped:
    mov r8, r9
    mov esi, TABLE_BYTES
    call MAP_PRIVATE_MEMORY
    mov r9, r8
publish:                                # Another thread may have been quicker.
    mov rdx, rax
    xor eax, eax
    lock cmpxchg qword [rel RECORDING], r9
    xor eax, eax
    lock cmpxchg qword [rel OWN_TABLE], rdx
    ret

# rsi bytes, at rax. Changes what a call may, but for r8.
.routine MAP_PRIVATE_MEMORY
    xor edi, edi
    mov edx, PROT_READ|PROT_WRITE
    mov r10d, MAP_PRIVATE|MAP_ANONYMOUS|MAP_NORESERVE
    xor r9d, r9d
    mov eax, SYS_mmap
    syscall
    test rax, rax
    js give_up
    ret
give_up:
    lea rsi, [rel NO_MEMORY]
    mov edx, NO_MEMORY_BYTES
    mov edi, STDERR
    mov eax, SYS_write
    syscall
    mov edi, 127
    mov eax, SYS_exit_group
    syscall

# Fills the place in the table at rcx, for a region of stack that has not been seen yet.
.routine MAP_ENTRIES
    push_all
    mov r8, rcx
    mov esi, 8*REGION_BYTES
    call MAP_PRIVATE_MEMORY
    mov rdx, rax
    xor eax, eax
    lock cmpxchg qword [r8], rdx
    pop_all
    ret

# From the recording at r9, up to the bound in its field ecx. Returns the offset in eax, or 0. Keeps r8 to r10.
.routine TAKE_CHUNK
    mov eax, dword [r9+END]
again:
    lea edx, [rax+CHUNK_BYTES]
    cmp edx, dword [r9+rcx]
    ja none
    lock cmpxchg dword [r9+END], edx
    jne again
    lea rdi, [r9+rax]                   # On a full disk this fails, where a store would raise SIGBUS.
    mov esi, CHUNK_BYTES
    mov edx, MADV_POPULATE_WRITE
    mov eax, SYS_madvise
    syscall
    test eax, eax
    je taken
    cmp eax, -EINVAL                    # Before Linux 5.14.
    je taken
    mov dword [r9+LIMIT], 0
    mov dword [r9+CAPACITY], 0
none:
    xor eax, eax
    ret
taken:
    mov rax, rdi
    sub rax, r9
    ret

# Gives the lane another chunk, unless FREE is no longer eax. ecx: as above, and then 0 if there was none.
.routine GROW_LANE
    push_all
    mov r10d, eax
    mov r8d, dword gs:[LANE]
    xor eax, eax
    test r8d, r8d
    je done
    rdgsbase r9
    sub r9, r8
    call TAKE_CHUNK
    test eax, eax
    je done
    mov dword [r9+rax+LANE], r8d
    sub eax, r8d
    lea ecx, [rax+FIRST_NODE]
    mov eax, r10d
    cmpxchg dword gs:[FREE], ecx
done:
    mov qword [rsp+56], rax
    pop_all
    ret

# Changes the node in the entry at rax to the one with the same path in this lane: frames outlive their lanes in a forked
# child and in a fiber that moves.
.routine ADOPT
    push_all
    mov r8, rax
    mov r9d, dword [r8+ITS_LANE]        # r9: the other lane, from this one.
    mov r10d, dword [r8+ITS_NODE]
    mov ecx, dword gs:[LANE]
    sub r9, rcx
    mov eax, OVERFLOW
    test ecx, ecx
    je done
    mov esi, r10d
to_top:
    cmp esi, OVERFLOW
    jbe at_top
    mov esi, dword gs:[r9+rsi+PARENT]
    jmp to_top
at_top:
    mov eax, esi
descend:                                # The node esi over there is eax here.
    cmp esi, r10d
    je done
    mov ecx, r10d
find_next:
    mov edi, ecx
    mov ecx, dword gs:[r9+rdi+PARENT]
    cmp ecx, esi
    jne find_next
    mov esi, edi
    mov edx, dword gs:[r9+rsi+FUNCTION]
    shl rdx, 32
    or rdx, rax
    call FIND_NODE
    add eax, dword gs:[rax+FOLD]
    jmp descend
done:
    mov ecx, dword gs:[LANE]
    mov dword [r8+ITS_NODE], eax
    mov dword [r8+ITS_LANE], ecx
    pop_all
    ret
