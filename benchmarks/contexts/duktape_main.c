/* Runs the script that the first argument names, and prints its value. */
#include <stdio.h>

#include "duktape.h"

int main(int argc, char **argv) {
    static char source[1 << 16];
    FILE *file = argc > 1 ? fopen(argv[1], "r") : NULL;
    if (!file) return 2;
    size_t length = fread(source, 1, sizeof source, file);
    duk_context *context = duk_create_heap_default();
    int failed = duk_peval_lstring(context, source, length);
    puts(duk_safe_to_string(context, -1));
    duk_destroy_heap(context);
    return failed;
}
