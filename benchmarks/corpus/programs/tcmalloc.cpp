// tcmalloc tells its hooks and its leak checker who allocated, by walking the stack until it leaves its own code.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <sys/mman.h>

extern "C" {
int MallocHook_AddNewHook(void (*)(const void *, size_t));
int MallocHook_RemoveNewHook(void (*)(const void *, size_t));
int MallocHook_GetCallerStackTrace(void **frames, int most, int skipped);
void MallocExtension_ReleaseFreeMemory();
int MallocExtension_VerifyAllMemory();
}

static void *frames[3];
static int depth;
static void *volatile escaped;

static void on_allocation(const void *, size_t) { depth = MallocHook_GetCallerStackTrace(frames, 3, 0); }

#define ALLOCATOR(name, expression) \
    extern "C" __attribute__((noinline)) void name() { escaped = expression; }
ALLOCATOR(by_malloc, malloc(24))
ALLOCATOR(by_new, new long)
ALLOCATOR(by_calloc, calloc(1000, 1000))
ALLOCATOR(by_realloc, realloc(escaped, 1 << 21))
ALLOCATOR(by_alignment, aligned_alloc(4096, 4096))

static void show_callers(void (*allocate)()) {
    MallocHook_AddNewHook(on_allocation);
    allocate();
    MallocHook_RemoveNewHook(on_allocation);
    for (int i = 0; i < depth; i++) {
        Dl_info place{};
        dladdr(frames[i], &place);
        printf("%s ", place.dli_sname ? place.dli_sname : "?");
    }
    printf("(%d frames)\n", depth);
}

int main(int, char **arguments) {
    show_callers(by_malloc);
    show_callers(by_new);
    if (strcmp(arguments[1], "judge")) return 0;
    show_callers(by_calloc);
    show_callers(by_realloc);
    show_callers(by_alignment);
    MallocExtension_ReleaseFreeMemory();
    printf("%d\n", MallocExtension_VerifyAllMemory());
}
