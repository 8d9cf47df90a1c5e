# Functions that no compiler would write. Each takes a number and returns one.
    .intel_syntax noprefix
    .macro function name
    .globl \name
    .type \name, @function
\name:
    .cfi_startproc
    .endm
    .macro end name
    .cfi_endproc
    .size \name, .-\name
    .endm
    .text

    .p2align 4
function constants_inside
    lea rax, [rip + 1f]
    and edi, 3
    mov eax, [rax + rdi * 4]
    ret
1:  .long 0x90909090, 0x11223344, 0x55667788, 0xc3c3c3c3
end constants_inside

    .p2align 4
function overlapping
    test edi, 1
    jz 1f + 1
1:  mov eax, 0x9090c031  # From its second byte on: xor eax, eax; nop; nop
    ret
end overlapping

    .p2align 4
function reads_counter
    call 1f
1:  pop rax
    lea rcx, [rip + reads_counter]
    sub rax, rcx
    ret
end reads_counter

    .p2align 4
function restartable
    lea eax, [rdi + 1]
    jmp 1f
    .byte 0x0f, 0xb9, 0x3d
    .long 0x53053053
1:  ret
end restartable

    .p2align 4
function is_read
    mov eax, 0x01020304
    add eax, edi
    ret
end is_read

    .p2align 4
function reads_code
    mov eax, [rip + is_read + 1]
    add eax, edi
    ret
end reads_code

    .p2align 4
function skips_data
    sub rsp, 8
    .cfi_adjust_cfa_offset 8
    call steps_over
    .long 0x90909090
    add rsp, 8
    .cfi_adjust_cfa_offset -8
    ret
end skips_data

    .p2align 4
function steps_over
    pop rcx
    mov eax, [rcx]
    add rcx, 4
    jmp rcx
end steps_over

# The flags and the whole red zone are live across every edge.
    .p2align 4
function live_state
    mov [rsp - 8], rdi
    mov qword ptr [rsp - 128], 41
    mov r11, rdi
    mov eax, 0
    cmp edi, 1000
    jb 1f
    je 2f
    jmp 3f
1:  jp 3f
2:  adc eax, 5
3:  setz cl
    adc al, cl
    add rax, [rsp - 8]
    add rax, [rsp - 128]
    add rax, r11
    ret
end live_state

# Shorter than a jump, and with no padding after it.
    .p2align 4
function tiny
    mov eax, edi
    ret
end tiny
function after_tiny
    lea eax, [rdi + rdi * 4]
    add eax, 12345
    ret
end after_tiny

    .p2align 4
function loops_early
    xor eax, eax
1:  add eax, edi
    shr edi, 1
    jnz 1b
    ret
end loops_early

    .p2align 4
function second_entry
    add edi, 1
.Lsecond:
    imul eax, edi, 1234567
    ret
end second_entry

    .p2align 4
function enters_second
    xor edi, 0x5555
    jmp .Lsecond
end enters_second

    .p2align 4
function result_in_flags
    cmp edi, 700
    jb 1f
    cmp edi, 900
1:  ret
end result_in_flags

    .p2align 4
function reads_flags
    push rax
    .cfi_adjust_cfa_offset 8
    call result_in_flags
    setb al
    sete ah
    movzx eax, ax
    pop rcx
    .cfi_adjust_cfa_offset -8
    ret
end reads_flags

    .p2align 4
function runs_on
    add edi, 1000000
end runs_on
function run_into
    imul eax, edi, 7654321
    ret
end run_into

    .p2align 4
function own_return_address
    mov rax, [rsp]
    movzx eax, byte ptr [rax - 5]  # The opcode of the call.
    ret
end own_return_address

    .p2align 4
function counted_loop
    mov ecx, 5
    xor eax, eax
1:  add eax, edi
    loop 1b
    ret
end counted_loop

    .p2align 4
function skips_lock
    push rdi
    .cfi_adjust_cfa_offset 8
    test edi, 2
    je 1f
    lock
1:  add dword ptr [rsp], 77
    pop rax
    .cfi_adjust_cfa_offset -8
    ret
end skips_lock

# Its abort handler lies elsewhere, so only the descriptor tells.
    .p2align 4
function described_sequence
    lea rax, [rip + 3f]
1:  lea eax, [rdi + 3]
2:  ret
end described_sequence
    .section __rseq_cs, "aw"
    .p2align 5
3:  .quad 0, 1b, 2b - 1b, 0

    .section .note.GNU-stack, "", @progbits
