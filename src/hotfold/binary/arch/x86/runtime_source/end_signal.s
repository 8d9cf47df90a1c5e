# Where guard.s returns to.

    mov eax, SYS_rt_sigreturn
    syscall
