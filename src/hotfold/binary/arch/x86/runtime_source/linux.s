# Linux's numbers on x86-64. A system call takes its number in eax and its arguments in rdi, rsi, rdx, r10, r8 and r9.
# It returns a result or a negative error in rax, and keeps all other registers but rcx and r11.

.equ SYS_write, 1
.equ SYS_close, 3
.equ SYS_fstat, 5
.equ SYS_lseek, 8
.equ SYS_mmap, 9
.equ SYS_rt_sigaction, 13
.equ SYS_rt_sigprocmask, 14
.equ SYS_rt_sigreturn, 15
.equ SYS_ioctl, 16
.equ SYS_pread64, 17
.equ SYS_pwrite64, 18
.equ SYS_sched_yield, 24
.equ SYS_madvise, 28
.equ SYS_getpid, 39
.equ SYS_kill, 62
.equ SYS_flock, 73
.equ SYS_ftruncate, 77
.equ SYS_geteuid, 107
.equ SYS_gettid, 186
.equ SYS_tkill, 200
.equ SYS_openat, 257
.equ SYS_prlimit64, 302

.equ AT_FDCWD, -100
.equ AT_SECURE, 23
.equ ESRCH, 3
.equ LOCK_EX, 2
.equ LOCK_UN, 8
.equ MADV_WIPEONFORK, 18
.equ MAP_SHARED, 0x1
.equ MAP_PRIVATE, 0x2
.equ MAP_FIXED, 0x10
.equ MAP_ANONYMOUS, 0x20
.equ O_RDWR, 0x2
.equ O_CREAT, 0x40
.equ O_NOCTTY, 0x100
.equ O_NONBLOCK, 0x800
.equ O_NOFOLLOW, 0x20000
.equ O_CLOEXEC, 0x80000
.equ PAGE_BYTES, 4096
.equ PROT_READ, 1
.equ PROT_WRITE, 2
.equ RLIMIT_FSIZE, 1
.equ SA_SIGINFO, 0x4
.equ SA_RESTORER, 0x4000000
.equ SA_ONSTACK, 0x8000000
.equ SEEK_END, 2
.equ SIGBUS, 7
.equ SIG_SETMASK, 2
.equ SIGSET_BYTES, 8
.equ STDERR, 2
.equ TCGETS, 0x5401

# Offsets of fields.
.equ sa_flags, 8
.equ sa_restorer, 16
.equ sa_mask, 24
.equ si_code, 8
.equ si_addr, 16
.equ st_uid, 28
