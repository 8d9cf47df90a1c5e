/* Built to have a callee that behaves differently under each caller: one hash table, with keys of four kinds.
 * It is too large for clang to inline before counting, which would give clang its contexts too. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { KEYS = 256 };
struct kind { uint64_t (*hash)(uint64_t); int (*equal)(uint64_t, uint64_t); };
struct table { const struct kind *kind; uint64_t size, used; struct entry { uint64_t key, count; } *entries; };

#define KIND(name, mask, factor)                                                                                       \
    static uint64_t hash_##name(uint64_t key) { return (key & (mask)) * (factor) >> 40; }                              \
    static int equal_##name(uint64_t a, uint64_t b) { return ((a ^ b) & (mask)) == 0; }                                \
    static const struct kind name##_kind = {hash_##name, equal_##name};                                                \
    struct table name##_table = {&name##_kind};                                                                        \
    __attribute__((noinline)) uint64_t tally_##name(const uint64_t *keys) {                                            \
        uint64_t sum = 0;                                                                                              \
        for (int i = 0; i < KEYS; i++) sum += count(&name##_table, keys[i]);                                           \
        return sum;                                                                                                    \
    }

static uint64_t count(struct table *table, uint64_t key) {
    if (4 * table->used >= table->size) {
        uint64_t size = table->size ? 2 * table->size : 16;
        struct entry *entries = calloc(size, sizeof *entries);
        for (struct entry *old = table->entries; old < table->entries + table->size; old++) {
            uint64_t slot = table->kind->hash(old->key);
            while (old->count && entries[slot & (size - 1)].count) slot++;
            if (old->count) entries[slot & (size - 1)] = *old;
        }
        free(table->entries);
        table->entries = entries, table->size = size;
    }
    for (uint64_t slot = table->kind->hash(key);; slot++) {
        struct entry *entry = &table->entries[slot & (table->size - 1)];
        if (!entry->count) entry->key = key, table->used++;
        if (table->kind->equal(entry->key, key)) return ++entry->count;
    }
}

KIND(word, ~0ull, 0x9E3779B97F4A7C15)
KIND(pointer, ~15ull, 0xC2B2AE3D27D4EB4F)
KIND(half, 0xFFFFFFFF, 0x165667B19E3779F9)
KIND(letters, 0x5F5F5F5F5F5F5F5F, 0x27D4EB2F165667C5)

int main(int argc, char **argv) {
    uint64_t keys[KEYS], state = atoi(argv[1]), sum = 0;
    for (int i = 0; i < KEYS; i++) keys[i] = state = state * 6364136223846793005 + 1442695040888963407;
    for (int left = atoi(argv[2]); left; left--)
        sum += tally_word(keys) + tally_pointer(keys) + tally_half(keys) + tally_letters(keys);
    printf("%llu\n", (unsigned long long)sum);
}
