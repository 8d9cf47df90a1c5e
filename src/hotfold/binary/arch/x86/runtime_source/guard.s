# The handler of SIGBUS. If the profile was emptied under the counters, they go on in private memory.
# rsi: the signal's information.

    endbr64
    cmp dword [rsi+si_code], 0
    jle not_ours                        # It was sent, and has no address.
    mov rax, qword [rsi+si_addr]
    lea rcx, [rel SLOT]
    sub rax, rcx
    cmp rax, SLOT_BYTES
    jae not_ours

    mov rdi, rcx
    mov esi, SLOT_BYTES
    mov edx, PROT_READ|PROT_WRITE
    mov r10d, MAP_PRIVATE|MAP_FIXED|MAP_ANONYMOUS
    mov r8, -1
    xor r9d, r9d
    mov eax, SYS_mmap
    syscall
    cmp rax, rdi
    jne die
    ret

not_ours:                               # Another counting copy in this process may own it.
    mov rax, qword [rel OTHER_GUARD]
    test rax, rax
    je die
    jmp rax

die:
    mov edi, SIGBUS
    lea rsi, [rel DEFAULT_ACTION]
    xor edx, edx
    mov r10d, SIGSET_BYTES
    mov eax, SYS_rt_sigaction
    syscall
    mov eax, SYS_gettid
    syscall
    mov edi, eax
    mov esi, SIGBUS
    mov eax, SYS_tkill                  # It arrives once the handler returns.
    syscall
    ret
