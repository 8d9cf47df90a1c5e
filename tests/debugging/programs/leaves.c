/* Small functions of another unit, which hotfold inlines. */
#include "ledger.h"

static int calls = 1000; /* The other unit has its own. */

APART void tick(void) { calls++; /* in tick */ }

APART int is_small(int amount) {
    if (amount < 40) return 1;
    calls += amount;
    return 0;
}

APART int quick(int amount, int round) {
    int masked = amount & 7; /* in quick */
    if (masked) return masked + round;
    int first = rare(amount, round + 100);
    return first + rare(first, amount);
}

APART int scale(struct account *account, int amount) {
    double scaled = account->rate * amount;
    int whole = (int)scaled;
    return whole + 1;
}
