// Forbids all system calls but a few, and only then calls `work`, first in a child. With LIBRARY, it is `work` alone.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

void work(void);

#if defined LIBRARY || defined WHOLE
static volatile int done;
__attribute__((noinline)) void work(void) { done++; }
#endif

#ifndef LIBRARY
#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##name, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)

int main(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_ABS, 0), ALLOW(clone), ALLOW(set_robust_list), ALLOW(rt_sigprocmask), ALLOW(wait4),
        ALLOW(exit_group), BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 2;
    int status = 0;
    if (fork()) wait(&status);
    work();
    return status != 0;
}
#endif
