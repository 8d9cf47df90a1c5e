# Adds the target of an indirect call to a hash table. It keeps every register, but not the flags.
#
# The caller pushed the target, and then the number of its counter plus one. That counter's low half is how many more
# calls the site may skip, and its high half how many were recorded. An entry of the table is a key and a count.

    push rax
    push rcx
    push rdx
    push rsi
    push rdi

# rcx: the target's address in the file, or 0 for another file.
    mov rcx, qword [rsp+56]
    lea rax, [rel IMAGE]
    sub rcx, rax
    cmp rcx, IMAGE_END
    jb inside
    xor ecx, ecx

# rdx: the counter. edi: how many calls this one stands for.
inside:
    mov eax, dword [rsp+48]
    lea rdx, [rel SLOT+COUNTERS]
    lea rdx, [rdx+rax*8-8]
    mov edi, 1
    mov esi, dword [rdx+4]
    inc esi
    mov dword [rdx+4], esi
    cmp esi, EXACT_CALLS
    jbe weighed

# From 1 to 64, by a hash of the calls so far, so as not to fall in step with a pattern.
    imul edi, esi, 0x2545F491
    mov esi, edi
    shr esi, 15
    xor edi, esi
    imul edi, edi, 0x2C1B3C6D
    shr edi, 26
    inc edi
weighed:
    lea esi, [rdi-1]
    mov dword [rdx], esi

# rcx: the key, of counter and target. rdx: the entry that it hashes to. esi: how many may still be tried.
    imul edx, eax, 0x2545F491
    add edx, ecx
    imul edx, edx, -0x61C8864F
    shr edx, HASH_SHIFT
    shl edx, 4
    shl rax, 32
    or rcx, rax
    lea rax, [rel SLOT+TARGETS]
    add rdx, rax
    mov esi, PROBES
probe:
    mov rax, qword [rdx]
    cmp rax, rcx
    je found
    test rax, rax
    jne occupied
    lock cmpxchg qword [rdx], rcx
    jmp probe
occupied:
    add rdx, 16
    dec esi
    jne probe
    jmp leave
found:
    lock add qword [rdx+8], rdi

leave:
    pop rdi
    pop rsi
    pop rdx
    pop rcx
    pop rax
    ret 16
