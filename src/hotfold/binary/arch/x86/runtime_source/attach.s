# Maps this process's counters from the profile. It keeps every register and flag.
#
# It makes raw system calls, and so needs no library, leaves `errno` alone, and works before the program is relocated.
# It runs once, before the program can give up rights or install a seccomp filter, and forked children inherit its work.
# It keeps no descriptor open. If no file can be used, the copy counts into private memory.

# The values of FILE: the named profile is tried first, then one beside it, then a spare one.
.equ NAMED_FILE, 0
.equ SPARE_FILE, 2
.equ MAX_SLOTS, 256

    pushfq
    push rax
    push rcx
    push rdx
    push rsi
    push rdi
    push r8
    push r9
    push r10
    push r11
    push -1                             # A mask of all signals, and then the old mask.
    cmp byte [rel ATTACHED], 0
    jne restore

    mov rsi, rsp
    mov rdx, rsp
    xor edi, edi                        # SIG_BLOCK
    mov r10d, SIGSET_BYTES
    mov eax, SYS_rt_sigprocmask
    syscall

    lea rdi, [rel IS_FIRST_PROCESS]
    mov esi, PAGE_BYTES
    mov edx, MADV_WIPEONFORK
    mov eax, SYS_madvise
    syscall

# One thread attaches, and the others wait for it.
claim:
    xor eax, eax
    mov ecx, 1
    lock cmpxchg dword [rel CLAIMED], ecx
    je claimed
    cmp byte [rel ATTACHED], 0
    jne leave
    mov eax, SYS_sched_yield
    syscall
    jmp claim
claimed:
    mov dword [rel FILE], NAMED_FILE

.if IS_PUBLIC
# Copy the value of $HOTFOLD_PROFILE to PATH.
# r8: the descriptor of the environment. r9: bytes of the name matched. r10: bytes of the value copied.
    mov edi, AT_FDCWD
    lea rsi, [rel ENVIRON]
    mov edx, O_CLOEXEC
    mov eax, SYS_openat
    syscall
    test eax, eax
    js default
    mov r8d, eax
    mov r9d, 1                          # The name starts with the zero that ends the variable before it.
    xor r10d, r10d
refill:
    mov edi, r8d
    lea rsi, [rel CHUNK]
    mov edx, PAGE_BYTES
    xor eax, eax                        # SYS_read
    syscall
    test rax, rax
    jle searched
    lea rdx, [rsi+rax]
scan:
    cmp rsi, rdx
    je refill
    movzx eax, byte [rsi]
    inc rsi
    lea rdi, [rel VARIABLE]
    movzx ecx, byte [rdi+r9]
    cmp r9d, VARIABLE_BYTES
    je copy
    inc r9d
    cmp eax, ecx
    je scan
    xor r9d, r9d
    test eax, eax
    sete r9l
    jmp scan
copy:
    test eax, eax
    je searched
    lea rdi, [rel PATH]
    mov byte [rdi+r10], al
    inc r10d
    cmp r10d, PAGE_BYTES
    jb scan
searched:
    mov edi, r8d
    mov eax, SYS_close
    syscall
    test r10d, r10d
    je default

# A program with more rights than its caller must not write where the caller says: AT_SECURE must be seen to be 0.
    mov edi, AT_FDCWD
    lea rsi, [rel AUXV]
    mov edx, O_CLOEXEC
    mov eax, SYS_openat
    syscall
    test eax, eax
    js default
    mov edi, eax
    lea rsi, [rel CHUNK]
    mov edx, PAGE_BYTES
    xor eax, eax                        # SYS_read
    syscall
    mov rdx, rax
    mov eax, SYS_close
    syscall
vector:                                 # Pairs of a type and a value.
    sub rdx, 16
    js default
    add rsi, 16
    cmp qword [rsi-16], AT_SECURE
    jne vector
    cmp qword [rsi-8], 0
    jne default
    lea rdi, [rel PATH]
    add rdi, r10
    jmp open
.endif

default:
    lea rsi, [rel DEFAULT_PATH]
    lea rdi, [rel PATH]
name:                                   # Write the text at rsi to the place in PATH at rdi.
    movzx eax, byte [rsi]
    mov byte [rdi], al
    inc rsi
    inc rdi
    test eax, eax
    jne name
    dec rdi
open:                                   # rdi: the end of the path.
    mov qword [rel PATH_END], rdi
    cmp dword [rel FILE], SPARE_FILE
    je open_spare
    mov edi, AT_FDCWD
    lea rsi, [rel PATH]
    mov edx, O_RDWR|O_CREAT|O_NOCTTY|O_NONBLOCK|O_CLOEXEC
    mov r10d, 0o666
    mov eax, SYS_openat
    syscall
    test eax, eax
    js unusable
    mov r8d, eax
    jmp opened

# Its name holds the user's ID. Anyone can write to its folder, so follow no link, and use only a file of this user's.
open_spare:
    mov eax, SYS_geteuid
    syscall
    mov r9d, eax
    sub rdi, BYTES_AFTER_USER
    mov ecx, 10
digit:
    xor edx, edx
    div ecx
    dec rdi
    add byte [rdi], dl
    test eax, eax
    jne digit
    mov edi, AT_FDCWD
    lea rsi, [rel PATH]
    mov edx, O_RDWR|O_CREAT|O_NOCTTY|O_NONBLOCK|O_CLOEXEC|O_NOFOLLOW
    mov r10d, 0o600
    mov eax, SYS_openat
    syscall
    test eax, eax
    js unusable
    mov r8d, eax
    mov edi, eax
    lea rsi, [rel CHUNK]
    mov eax, SYS_fstat
    syscall
    test eax, eax
    jne close
    cmp r9d, dword [rsi+st_uid]
    jne close

# r8: the descriptor. r9: the file's size.
opened:
    mov edi, r8d
    mov esi, LOCK_EX
    mov eax, SYS_flock
    syscall
    xor esi, esi
    mov edx, SEEK_END
    mov eax, SYS_lseek
    syscall
    mov r9, rax

# Growing the file past the process's limit would kill it.
    xor edi, edi
    mov esi, RLIMIT_FSIZE
    xor edx, edx
    lea r10, [rel ENTRY]
    mov eax, SYS_prlimit64
    syscall
    mov edi, r8d
    lea rax, [r9+MOST_GROWTH]
    cmp rax, qword [r10]
    ja close

# An empty file gets a header.
    test r9, r9
    jne check
    lea rsi, [rel NEW_HEADER]
    mov edx, PAGE_BYTES
    xor r10d, r10d
    mov eax, SYS_pwrite64
    syscall
    mov r9, rax

# The file must be whole, be a profile, and be for this program.
check:
    lea rsi, [rel HEADER]
    mov edx, HEADER_BYTES
    xor r10d, r10d
    mov eax, SYS_pread64
    syscall
    cmp rax, rdx
    jne close
    cmp r9, qword [rel HEADER+END_FIELD]
    jb close
    lea rdx, [rel NEW_HEADER]
    mov rax, qword [rsi]
    cmp rax, qword [rdx]
    jne close
    mov ecx, 8
compare:
    mov rax, qword [rsi+rcx]
    cmp rax, qword [rdx+rcx]
    jne taken
    add ecx, 8
    cmp ecx, END_FIELD
    jb compare

# Look for a slot of this plan that is free. r9: the offset of a record.
    mov r9d, PAGE_BYTES
    mov dword [rel HAS_PLAN], 0
    mov dword [rel SLOTS], 0
    mov eax, SYS_getpid
    syscall
    mov dword [rel PROCESS], eax
search:
    cmp r9, qword [rel HEADER+END_FIELD]
    jae append
    mov edi, r8d
    lea rsi, [rel ENTRY]
    mov edx, 32
    mov r10, r9
    mov eax, SYS_pread64
    syscall
    cmp rax, rdx
    jne close
    mov rax, qword [rel ENTRY+PLAN_FIELD]
    cmp rax, qword [rel NEW_SLOT+PLAN_FIELD]
    jne next
    mov dword [rel HAS_PLAN], 1
    cmp dword [rel ENTRY], SLOT_KIND
    jne next
    inc dword [rel SLOTS]
    cmp dword [rel SLOTS], MAX_SLOTS
    je take
    mov edi, dword [rel ENTRY+OWNER_FIELD]
    test edi, edi
    jle take
    cmp edi, dword [rel PROCESS]
    je take                             # Ours from before an exec.
    xor esi, esi
    mov eax, SYS_kill
    syscall
    cmp eax, -ESRCH
    je take                             # Its owner is gone.
next:
    mov rax, qword [rel ENTRY+SIZE_FIELD]
    test rax, rax
    jle close
    add r9, rax
    jmp search

append:
    mov edi, r8d
    cmp dword [rel HAS_PLAN], 0
    jne reserve
    lea rsi, [rel PLAN]
    mov edx, PLAN_BYTES
    mov r10, r9
    mov eax, SYS_pwrite64
    syscall
    cmp rax, rdx
    jne full
    add r9, rax

# The whole slot is written, since on a full disk a counter without a block behind it would fault.
reserve:
    lea rsi, [rel SLOT]
    mov edx, SLOT_BYTES
    mov r10, r9
    mov eax, SYS_pwrite64
    syscall
    cmp rax, rdx
    jne full
    lea rsi, [rel NEW_SLOT]
    mov edx, 32
    mov eax, SYS_pwrite64
    syscall
    cmp rax, rdx
    jne full
    lea rax, [r9+SLOT_BYTES]            # The file's new end.
    lea rsi, [rel ENTRY]
    mov qword [rsi], rax
    mov edx, 8
    mov r10d, END_FIELD
    mov eax, SYS_pwrite64
    syscall
    cmp rax, rdx
    jne full

take:
    mov edi, r8d
    lea rsi, [rel PROCESS]
    mov edx, 4
    lea r10, [r9+OWNER_FIELD]
    mov eax, SYS_pwrite64
    syscall
    lea rdi, [rel SLOT]
    mov esi, SLOT_BYTES
    mov edx, PROT_READ|PROT_WRITE
    mov r10d, MAP_SHARED|MAP_FIXED
    mov eax, SYS_mmap
    syscall
    cmp rax, rdi
    jne unmapped
    mov byte [rel IS_MAPPED], 1
    jmp close
unmapped:                               # A failed mapping may have removed the old one.
    mov r10d, MAP_PRIVATE|MAP_FIXED|MAP_ANONYMOUS
    xor r9d, r9d
    mov eax, SYS_mmap
    syscall
    jmp close
full:                                   # Give back what was half written.
    mov rsi, qword [rel HEADER+END_FIELD]
    mov eax, SYS_ftruncate
    syscall
    jmp close
taken:                                  # By another program.
    mov byte [rel IS_TAKEN], 1
close:
    mov edi, r8d
    mov esi, LOCK_UN                    # The mapping would keep the lock.
    mov eax, SYS_flock
    syscall
    mov eax, SYS_close
    syscall
    cmp byte [rel IS_MAPPED], 0
    jne mapped

unusable:
.if IS_PUBLIC
    inc dword [rel FILE]
    cmp dword [rel FILE], SPARE_FILE
    ja tell
    je use_spare
    cmp byte [rel IS_TAKEN], 0
    je unusable
    lea rsi, [rel SIBLING_SUFFIX]
    mov rdi, qword [rel PATH_END]
    jmp name
use_spare:
    lea rsi, [rel SPARE_PATH]
    lea rdi, [rel PATH]
    jmp name
.endif

mapped:
.if IS_PUBLIC
# Handle SIGBUS with guard.s. A handler of the program's own, or of its host's, stays.
    mov edi, SIGBUS
    xor esi, esi
    lea rdx, [rel ENTRY]
    mov r10d, SIGSET_BYTES
    mov eax, SYS_rt_sigaction
    syscall
    test eax, eax
    jne guarded
    mov rax, qword [rdx]
    test rax, rax
    je guard
    cmp qword [rdx+sa_mask], GUARD_MASK
    jne guarded
    lea rcx, [rel GUARD]
    cmp rax, rcx
    je guarded                          # A library that is loaded again in the same place.
    mov qword [rel OTHER_GUARD], rax
guard:
    mov rsi, rdx
    lea rax, [rel GUARD]
    mov qword [rsi], rax
    lea rax, [rel END_SIGNAL]
    mov qword [rsi+sa_restorer], rax
    mov qword [rsi+sa_flags], SA_SIGINFO|SA_RESTORER|SA_ONSTACK
    mov qword [rsi+sa_mask], GUARD_MASK
    xor edx, edx
    mov eax, SYS_rt_sigaction
    syscall
guarded:
    cmp dword [rel FILE], SPARE_FILE
    jne attached

# Standard error may be a log that is parsed, a socket or a data file, so only a terminal is told.
tell:
    mov edi, STDERR
    mov esi, TCGETS
    lea rdx, [rel CHUNK]
    mov eax, SYS_ioctl
    syscall
    test eax, eax
    jne attached
    lea rsi, [rel LOST]
    mov edx, LOST_BYTES
    cmp byte [rel IS_MAPPED], 0
    je last_words
    lea rsi, [rel DIVERTED]
    mov edx, DIVERTED_BYTES
    mov eax, SYS_write
    syscall
    lea rsi, [rel PATH]
    mov rdx, qword [rel PATH_END]
    mov byte [rdx], 10                  # A newline.
    inc rdx
    sub rdx, rsi
last_words:
    mov eax, SYS_write
    syscall
.endif

attached:
    mov dword [rel IS_FIRST_PROCESS], -1
    mov byte [rel ATTACHED], 1
leave:
    mov rsi, rsp
    xor edx, edx
    mov edi, SIG_SETMASK
    mov r10d, SIGSET_BYTES
    mov eax, SYS_rt_sigprocmask
    syscall
restore:
    pop rax
    pop r11
    pop r10
    pop r9
    pop r8
    pop rdi
    pop rsi
    pop rdx
    pop rcx
    pop rax
    popfq
    ret
