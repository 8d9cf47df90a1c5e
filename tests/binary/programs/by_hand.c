#include <stdio.h>

#define EACH(DO)                                                                                            \
    DO(constants_inside) DO(overlapping) DO(reads_counter) DO(restartable) DO(is_read) DO(reads_code)       \
    DO(skips_data) DO(live_state) DO(tiny) DO(after_tiny) DO(loops_early) DO(second_entry) DO(enters_second) \
    DO(reads_flags) DO(runs_on) DO(run_into) DO(counted_loop) DO(skips_lock) DO(described_sequence)
#define DECLARE(name) unsigned name(long);
#define POINTER(name) name,
#define CALL(name) sum = sum * 33 + name(step);
EACH(DECLARE)
DECLARE(own_return_address)
static unsigned (*volatile pointers[])(long) = {EACH(POINTER)};

int main(int count, char **words) {
    unsigned long sum = 0;
    for (long step = 0; step < 990 * count; step++) {
        EACH(CALL)
        CALL(own_return_address)
        sum += pointers[step % (sizeof pointers / sizeof *pointers)](step);
    }
    printf("%lx\n", sum);
}
