#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif

struct account {
    int balance;
    double rate;
};

int is_small(int amount);
int quick(int amount, int round);
int rare(int value, int round);
int scale(struct account *account, int amount);
void tick(void);
