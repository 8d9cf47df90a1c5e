// Boehm's collector, with roots on the stacks of threads. Judging adds finalizers, weak links and write barriers.
#define GC_THREADS
#include <gc.h>
#include <stdio.h>
#include <string.h>

struct node {
    struct node *left, *right;
    char *label;
};

static int finalized;
static void finalize(void *object, void *data) { finalized++; }

static struct node *tree(long depth) {
    if (!depth) return NULL;
    struct node *node = GC_NEW(struct node);
    *node = (struct node){tree(depth - 1), tree(depth - 1), GC_STRDUP(&"a long label, cut to some length"[depth])};
    return node;
}

static long size(struct node *node) { return node ? size(node->left) + size(node->right) + strlen(node->label) : 0; }

static void *churn(void *depth) {
    struct node *kept = tree((long)depth);
    long sum = 0;
    for (int round = 0; round < 20; round++) sum += size(tree((long)depth - 1));
    return (void *)(sum + size(kept));
}

int main(int count, char **arguments) {
    int judging = !strcmp(arguments[1], "judge");
    GC_INIT();
    if (judging) GC_enable_incremental();
    pthread_t threads[3];
    for (long i = 0; i < 3; i++) pthread_create(&threads[i], NULL, churn, (void *)(11 + judging + i));
    for (int i = 0; i < 3; i++) {
        void *sum;
        pthread_join(threads[i], &sum);
        printf("%ld\n", (long)sum);
    }
    if (!judging) return 0;

    void **links = GC_MALLOC_ATOMIC(1000 * sizeof *links);
    for (int i = 0; i < 1000; i++) {
        links[i] = GC_REALLOC(GC_MALLOC(8), 40 * i + 8);
        GC_REGISTER_FINALIZER(links[i], finalize, NULL, NULL, NULL);
        GC_GENERAL_REGISTER_DISAPPEARING_LINK(&links[i], links[i]);
    }
    GC_gcollect_and_unmap();
    GC_invoke_finalizers();
    int cleared = 0;
    for (int i = 0; i < 1000; i++) cleared += !links[i];
    printf("%d %d\n", finalized > 900, cleared > 900);  // A stale word on the stack may keep a few.
}
