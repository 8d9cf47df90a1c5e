/* Has something for each pass. `work` calls no library, so a debugger can step through all of it. */
#include <stdio.h>
#include <stdlib.h>
#include "ledger.h"

static int calls = 0;
static int history[16] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3};

static inline __attribute__((always_inline)) int mix(int left, int right) {
    int product = left * 31;
    if (right & 4) product ^= history[right & 15]; /* in mix */
    return product + right;
}

APART int rare(int value, int round) {
    int doubled = value * 2;
    history[round & 15] = doubled;
    if (round < -6) *(volatile int *)0 = doubled; /* crash */
    return doubled + calls;
}

APART int deposit(struct account *account, int amount) {
    account->balance += amount; /* in deposit */
    return account->balance & 255;
}

APART int withdraw(struct account *account, int amount) {
    account->balance -= amount;
    return amount;
}

int (*volatile operations[])(struct account *, int) = {deposit, withdraw};

APART int classify(int kind, int amount) {
    int fee = 0;
    switch (kind) {
    case 0: fee = amount + 7; break;
    case 1: fee = rare(amount, kind) + 1; break;
    case 2: fee = amount * 5; break;
    case 3: fee = mix(amount, kind + 3); break;
    case 4: fee = amount >> 1; break;
    case 5: fee = history[amount & 15]; break;
    default: fee = 11;
    }
    calls++; /* after the switch */
    return fee & 1023;
}

APART int settle(int amount, int round) {
    int result = 0;
    if (is_small(amount)) {
        result = rare(amount, round) + 3;
    } else if (amount & 1) {
        result = rare(round, amount) ^ 5;
    } else {
        result = mix(amount, round);
    }
    calls += 2; /* shared tail */
    return result & 511;
}

APART int count_down(int depth, int sum);
APART int count_up(int depth, int sum) { return count_down(depth - 1, sum + 2); }
APART int count_down(int depth, int sum) {
    if (depth > 0) return count_up(depth, sum * 3);
    return rare(sum, 1) + 1;
}

APART int work(int rounds, int first) {
    struct account account = {first, 0.5};
    int total = 0;
    for (int round = first; round < first + rounds; round++) {
        int amount = mix(total, round) & 127; /* loop body */
        total += operations[round % 16 == 3](&account, amount);
        total += classify(round % 7, amount);
        total += quick(amount, round);
        tick(); /* bare call */
        total += settle(amount, round);
        total += scale(&account, amount);
        if (round == -3) total += count_down(2, amount);
        total &= 4095;
    }
    return total;
}

int main(int count, char **words) {
    int total = work(strtol(words[1], 0, 10), count > 2 ? strtol(words[2], 0, 10) : 0);
    printf("%d %d\n", total, calls);
    return 0;
}
