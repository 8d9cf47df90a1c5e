// Loads the library that it is given, late, unless it was linked with it.
#include <cstdio>
#include <dlfcn.h>
#include <stdexcept>

extern "C" int replaceable(int value) { return value + 1; }

static int callback(int value) {
    if (value % 3 == 0) throw long(value);
    if (value % 5 == 0) throw std::domain_error("host");
    return value;
}

int main(int, char **words) {
    void *library = dlopen(words[1], RTLD_LAZY);
    if (!library) return puts(dlerror());
#define FIND(name, ...) ((__VA_ARGS__)dlsym(library, #name))
    unsigned sum = 0;
    for (int step = 0; step < 2000; step++) {
        try {
            sum += FIND(exported, int (*)(int))(step) + FIND(twin, int (*)(int))(step);
            sum += FIND(compare_pointers, int (*)())() + FIND(through, int (*)(int (*)(int), int))(callback, step);
        } catch (const std::exception &error) {
            sum = sum * 3 + error.what()[0];
        }
    }
    void *exported = FIND(exported, void *);
    Dl_info info;
    dladdr(exported, &info);
    printf("%u %d %s", sum, *FIND(cleanups, int *), info.dli_sname);
    printf(" equal %d %d\n", exported == FIND(address_of_exported, void *(*)())(), exported == FIND(twin, void *));
}
