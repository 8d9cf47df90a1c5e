// Work for any allocator: many sizes, blocks freed by other threads and, in judging, failures and a fork.
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <malloc.h>
#include <map>
#include <new>
#include <random>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

static bool judging;
static volatile size_t too_much = size_t(1) << 60;
static void *volatile escaped;

struct Block {
    unsigned char *bytes;
    size_t size;
};

static uint64_t churn(std::vector<Block> &blocks, unsigned seed) {
    std::mt19937 random(seed);
    uint64_t sum = 0;
    for (int step = 0; step < 20000; step++) {
        Block &block = blocks[random() % blocks.size()];
        size_t size = 1 + random() % (size_t(8) << random() % (judging && step % 64 == 0 ? 19 : 9));
        if (block.bytes) sum = sum * 31 + block.bytes[0] + block.bytes[block.size - 1];
        unsigned way = random() % (judging ? 4 : 2);
        if (way != 1) free(block.bytes);
        size_t alignment = way == 3 ? 16 << random() % 3 : 8;  // mimalloc 2.0 gets larger ones wrong.
        if (way == 3) size = (size + alignment - 1) & -alignment;
        void *made = way == 0   ? malloc(size)
                     : way == 1 ? realloc(block.bytes, size)
                     : way == 2 ? calloc(size, 1)
                                : aligned_alloc(alignment, size);
        block = {static_cast<unsigned char *>(made), size};
        if (uintptr_t(made) % alignment || malloc_usable_size(made) < size || (way == 2 && block.bytes[size / 2])) abort();
        memset(made, step, size);
    }
    return sum;
}

int main(int, char **arguments) {
    judging = !strcmp(arguments[1], "judge");
    std::vector<std::vector<Block>> heaps(3, std::vector<Block>(500));
    for (int round = 0; round < 3; round++) {
        uint64_t sums[3];
        std::vector<std::thread> threads;
        for (int i = 0; i < 3; i++)
            threads.emplace_back([&, i] { sums[i] = churn(heaps[(i + round) % 3], 100 * judging + 3 * round + i); });
        for (auto &thread : threads) thread.join();
        printf("%lx %lx %lx\n", sums[0], sums[1], sums[2]);
    }
    std::map<std::string, std::vector<int>> words;
    for (int i = 0; i < 20000; i++) words[std::string(i % 70, 'x') + std::to_string(i % 977)].push_back(i);
    printf("%zu words\n", words.size());
    if (!judging) return 0;

    escaped = malloc(too_much);
    printf("%p %s\n", escaped, strerror(errno));
    std::set_new_handler([] { throw std::bad_alloc(); });
    try {
        if (!getenv("NEW_CANNOT_THROW")) escaped = new char[too_much];
    } catch (const std::bad_alloc &error) {
        puts(error.what());
    }
    fflush(stdout);
    if (!fork()) _exit(churn(heaps[0], 7) % 100);
    int status;
    wait(&status);
    printf("child %d\n", status);
}
