/* The runtime of `hotfold cc --contexts`. `store.py` reads the file that it keeps; `instrument.py` writes its callers.
 *
 * The profile is a shared mapping of a file, so it needs no exit handler, survives a kill and can be read live. Each
 * thread owns a lane of it: a call tree that nobody else writes. A robust mutex marks the owner, so the kernel frees
 * the lane however the thread ends, and later threads and processes add to it. Links are offsets, never addresses.
 *
 * A node has a slot for each function that it calls. Before a call, the caller stores the slot's address in
 * `thread.slot`. A slot is also the edge to the first callee seen there, so a callee that finds its own tag in it
 * counts the call and goes on. Otherwise it asks `find_edge`. An edge to a function that is already on the path leads
 * back to that node, which folds recursion. Tags differ from lane to lane, so the callee of a coroutine or fiber that has
 * moved to another thread does not find its own, and is counted in the new thread's lane.
 *
 * Every program and library has its own copy of this code; the dynamic linker makes them share `thread` and `process`.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define MAGIC 0x0A0D545854434648u /* "HFCTXT\r\n" */
#define DEFAULT_PATH "hotfold.contexts"
#define PUBLISH(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define KEEPS_REGISTERS __attribute__((preserve_most, noinline))

enum { VERSION = 1, PAGE = 4096, LARGEST_CHUNK = 256 << 10, HIGH_DESCRIPTOR = 900 };
/* What lies between the largest limit and the capacity is for names, lanes and the nodes under OVERFLOW. */
enum { DEFAULT_LIMIT = 256 << 20, LARGEST_LIMIT = 768 << 20, CAPACITY = 1 << 30 };
enum { EMPTY = 0, NODE_MARK = 2, NO_CALLER = 4 }; /* Tags. Those of functions are odd. */
enum { ROOT = 0, OVERFLOW = 1 };                  /* The functions of a lane's two top nodes. */
enum { ALIAS = 1 };                               /* In `entry.edge`: the edge belongs to another slot. */

typedef uint32_t offset;

/* In the file. */
struct header { uint64_t magic; uint32_t version; offset reserved, used, lanes, modules, padding; uint64_t lost; };
struct names { offset next; uint32_t bytes; uint64_t id; char data[]; };
struct lane {
    offset next, table, root, overflow, free, end;
    uint32_t chunk_bytes;
    bool imported, full;
    pthread_mutex_t owner;
};
struct edge { uint32_t tag; int32_t distance; uint64_t count; };
struct node {
    uint64_t function;
    offset parent_slot, lane;
    uint32_t mark, slot_count, counter_count; /* `mark` lies where a slot before the first would have its tag. */
    offset parent;
    struct edge slots[]; /* The counters follow. */
};
/* A lane's hash table of the edges that are not slots. */
struct entry { offset slot, edge; uint64_t function; };
struct table { uint32_t mask, used; uint64_t padding; struct entry entries[]; };

/* In the program. `scratch` is as large as the module's largest node, and takes what cannot be counted. */
struct module { uint32_t registered, bytes; uint64_t id; const char *names; struct edge *scratch; };
struct function { uint64_t id; uint32_t slot_count, counter_count; struct module *module; };

/* Blank memory where the file lay before a fork. */
struct inherited { struct inherited *older; size_t bytes; };
struct thread { struct edge *slot; void *tail_callee; uint32_t salt; struct lane *lane; struct table *table; bool busy; };
struct process {
    pthread_once_t opened;
    char *base;
    struct inherited *inherited;
    pid_t pid;
    int descriptor;
    bool gave_up, cannot_grow;
    uint64_t limit;
    struct stat file;
    char path[PATH_MAX];
};

static struct edge no_caller = {NO_CALLER};
__attribute__((weak, tls_model("initial-exec"))) __thread struct thread thread __asm__("__hotfold_thread_v2") = {
    &no_caller};
__attribute__((weak)) struct process process __asm__("__hotfold_process_v2");

static void *at(offset place) { return process.base + place; }
static offset offset_of(const void *address) { return (const char *)address - process.base; }
static struct header *header(void) { return at(0); }
static struct node *target(struct edge *edge) { return (struct node *)((char *)edge + edge->distance); }
static struct edge *only_slot(offset top) { return ((struct node *)at(top))->slots; }
static uint32_t tag_of(const struct function *function) { return (function->id | 1) ^ thread.salt; }
static uint64_t round_up(uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) & -unit; }

/* ThreadSanitizer cannot see that the kernel hands a lane from a thread that has ended to the next. */
__attribute__((weak)) void AnnotateBenignRaceSized(const char *file, int line, const void *, size_t, const char *why);
static void hide_from_race_detector(const void *start, size_t bytes) {
    if (AnnotateBenignRaceSized) AnnotateBenignRaceSized(__FILE__, __LINE__, start, bytes, "hotfold's counts");
}

/* The file. These use raw system calls, which are no cancellation points and which the program cannot replace. */

static void complain(const char *problem) {
    const char *texts[] = {"hotfold: ", process.path, ": ", problem, "\n"};
    struct iovec pieces[5];
    for (int i = 0; i < 5; i++) pieces[i] = (struct iovec){(void *)texts[i], strlen(texts[i])};
    syscall(SYS_writev, STDERR_FILENO, pieces, 5);
}

static bool is_profile(int descriptor) {
    struct stat found;
    return syscall(SYS_fstat, descriptor, &found) == 0 && found.st_dev == process.file.st_dev &&
           found.st_ino == process.file.st_ino;
}

static bool may_write_up_to(uint64_t end) { /* Going past the limit would raise SIGXFSZ. */
    struct rlimit largest;
    return syscall(SYS_getrlimit, RLIMIT_FSIZE, &largest) != 0 || end <= largest.rlim_cur;
}

/* Takes the disk blocks now, since a page without one raises SIGBUS. The program may have closed our descriptor. */
static bool extend_file(offset start, uint32_t bytes) {
    bool is_open = is_profile(process.descriptor);
    int descriptor = is_open ? process.descriptor : syscall(SYS_open, process.path, O_RDWR | O_CLOEXEC);
    bool done = is_profile(descriptor) && may_write_up_to(start + bytes);
    static const char zeros[PAGE];
    if (done && syscall(SYS_fallocate, descriptor, 0, (long)start, (long)bytes) != 0)
        for (long page = start; done && page < start + bytes; page += PAGE)
            done = syscall(SYS_pwrite64, descriptor, zeros, PAGE, page) == PAGE;
    if (!is_open && descriptor >= 0) syscall(SYS_close, descriptor);
    return done;
}

/* Zeroed pages that nobody else has, or 0. */
static offset take_pages(uint64_t bytes, uint64_t ceiling) {
    offset start = __atomic_load_n(&header()->reserved, __ATOMIC_RELAXED);
    do {
        if (process.cannot_grow || start + bytes > ceiling) return 0;
    } while (!__atomic_compare_exchange_n(&header()->reserved, &start, start + bytes, true, __ATOMIC_RELAXED,
                                          __ATOMIC_RELAXED));
    if (!extend_file(start, bytes)) {
        process.cannot_grow = true;
        complain("the profile cannot grow, so some calls go uncounted; check the disk's free space.");
        return 0;
    }
    __atomic_fetch_max(&header()->used, (offset)(start + bytes), __ATOMIC_RELEASE);
    return start;
}

static void push(offset *list, offset *next, offset item) {
    *next = __atomic_load_n(list, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(list, next, item, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {}
}

static uint64_t read_limit(void) {
    const char *text = secure_getenv("HOTFOLD_CONTEXT_LIMIT");
    if (!text || !*text) return DEFAULT_LIMIT;
    char *unit;
    uint64_t number = strtoul(text, &unit, 10);
    int shift = (*unit | ' ') == 'k' ? 10 : (*unit | ' ') == 'm' ? 20 : 0;
    if (unit != text && !unit[shift != 0] && number <= (uint64_t)LARGEST_LIMIT >> shift) return number << shift;
    complain("HOTFOLD_CONTEXT_LIMIT is not a size of at most 768M, such as 512K or 64M; using 256M.");
    return DEFAULT_LIMIT;
}

/* Returns the problem, if there is one. The caller holds the file's lock. */
static const char *check_or_start_file(int descriptor) {
    static union { struct header fields; char page[PAGE]; } fresh = {{MAGIC, VERSION, PAGE, PAGE}};
    struct header found = {0};
    long bytes = syscall(SYS_pread64, descriptor, &found, sizeof found, 0L);
    if (syscall(SYS_fstat, descriptor, &process.file) != 0 || !S_ISREG(process.file.st_mode))
        return "this is not a regular file, so nothing is counted; correct HOTFOLD_PROFILE.";
    if (bytes == 0) {
        bool written = may_write_up_to(PAGE) && syscall(SYS_pwrite64, descriptor, &fresh, PAGE, 0L) == PAGE;
        return written ? NULL : "cannot write the profile, so nothing is counted; check the disk's free space.";
    }
    if (found.magic != MAGIC || found.version != VERSION)
        return "this is not a context profile of this version, so nothing is counted; correct HOTFOLD_PROFILE.";
    if (found.used < PAGE || found.used > process.file.st_size || found.reserved < found.used)
        return "the profile is cut short or damaged, so nothing is counted; delete it.";
    return NULL;
}

static void choose_path(void) {
    const char *given = secure_getenv("HOTFOLD_PROFILE");
    if (!given || !*given) given = DEFAULT_PATH;
    /* Absolute, since the program may change directory. The length includes the final zero. */
    long length = *given == '/' ? 0 : syscall(SYS_getcwd, process.path, PATH_MAX - 1);
    if (length > 0) process.path[length - 1] = '/';
    strncat(process.path, given, PATH_MAX - 1 - strlen(process.path));
}

static void open_profile(void) {
    choose_path();
    process.limit = read_limit();
    process.pid = syscall(SYS_getpid);
    int descriptor = syscall(SYS_open, process.path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);
    if (descriptor < 0) return complain("cannot open the profile, so nothing is counted; correct HOTFOLD_PROFILE.");
    syscall(SYS_flock, descriptor, LOCK_EX);
    const char *problem = check_or_start_file(descriptor);
    syscall(SYS_flock, descriptor, LOCK_UN);
    void *base = MAP_FAILED;
    if (!problem) base = mmap(NULL, CAPACITY, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    /* Kept for programs that drop their privileges, and high, so that theirs get the usual numbers. */
    process.descriptor = base == MAP_FAILED ? -1 : syscall(SYS_fcntl, descriptor, F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR);
    syscall(SYS_close, descriptor);
    if (base == MAP_FAILED)
        return complain(problem ?: "cannot map the profile, so nothing is counted; allow 1 GiB of address space.");
    hide_from_race_detector(base, CAPACITY);
    process.base = base;
}

/* Lanes and their memory. Whatever is written is complete before anything links to it, for a kill may come next. */

static void *allocate(struct lane *lane, uint64_t bytes, bool beyond_limit) {
    if (lane->full && !beyond_limit) return NULL;
    bytes = round_up(bytes, sizeof(struct edge));
    if (lane->free + bytes > lane->end) {
        uint64_t chunk = round_up(bytes + (lane->full ? 0 : lane->chunk_bytes), PAGE);
        offset start = take_pages(chunk, beyond_limit ? CAPACITY : process.limit);
        if (!start) return lane->full = true, NULL;
        PUBLISH(lane->end, 0);
        PUBLISH(lane->free, start);
        PUBLISH(lane->end, start + chunk);
        if (lane->chunk_bytes < LARGEST_CHUNK) lane->chunk_bytes *= 2;
    }
    PUBLISH(lane->free, lane->free + bytes);
    return at(lane->free - bytes);
}

static struct node *new_node(struct lane *lane, const struct function *function, bool beyond_limit) {
    uint64_t bytes = function->slot_count * sizeof(struct edge) + function->counter_count * sizeof(uint64_t);
    struct node *node = allocate(lane, sizeof *node + bytes, beyond_limit);
    if (node)
        *node = (struct node){function->id, 0, offset_of(lane), NODE_MARK, function->slot_count, function->counter_count};
    return node;
}

static offset new_top_node(struct lane *lane, uint64_t kind) {
    struct node *node = new_node(lane, &(struct function){kind, 1}, true);
    node->slots[0].tag = NO_CALLER; /* Never empty, so all its edges are in the table. */
    return offset_of(node);
}

static struct table *new_table(struct lane *lane, uint32_t size, bool beyond_limit) {
    struct table *table = allocate(lane, sizeof *table + size * sizeof(struct entry), beyond_limit);
    if (table) table->mask = size - 1;
    return table;
}

static struct lane *new_lane(void) {
    offset start = take_pages(PAGE, CAPACITY);
    if (!start) return NULL;
    struct lane *lane = at(start);
    lane->free = start + round_up(sizeof *lane, sizeof(struct edge));
    lane->end = start + PAGE;
    lane->chunk_bytes = PAGE;
    lane->root = new_top_node(lane, ROOT);
    lane->overflow = new_top_node(lane, OVERFLOW);
    lane->table = offset_of(new_table(lane, 16, true));
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&lane->owner, &kind);
    pthread_mutex_trylock(&lane->owner); /* It is free. A plain lock would upset checkers of lock order. */
    push(&header()->lanes, &lane->next, start);
    return lane;
}

static struct lane *claim_lane(void) {
    struct lane *lane;
    for (offset next = header()->lanes; next; next = lane->next) {
        lane = at(next);
        if (!lane->imported && pthread_mutex_trylock(&lane->owner) == EOWNERDEAD) {
            pthread_mutex_consistent(&lane->owner);
            lane->full = false; /* This process may have a higher limit. */
            return lane;
        }
    }
    return new_lane();
}

static bool register_names(struct lane *lane, struct module *module) {
    struct names *names;
    for (offset next = header()->modules; next && !module->registered; next = names->next) {
        names = at(next);
        if (names->id == module->id) module->registered = true;
    }
    if (module->registered) return true;
    if (!(names = allocate(lane, sizeof *names + module->bytes, true))) return false;
    *names = (struct names){0, module->bytes, module->id};
    memcpy(names->data, module->names, module->bytes);
    push(&header()->modules, &names->next, offset_of(names));
    return module->registered = true;
}

/* Edges. */

static inline struct entry *probe(struct table *table, offset slot, uint64_t function) {
    for (uint32_t hash = ((function + slot) * 0x9E3779B97F4A7C15u) >> 32;; hash++) {
        struct entry *entry = &table->entries[hash & table->mask];
        if (entry->slot == slot ? entry->function == function : !entry->slot) return entry;
    }
}

static inline struct edge *look_up(offset slot, uint64_t function) {
    struct entry *entry = probe(thread.table, slot, function);
    /* A signal handler may have filled the entry since it was seen empty. */
    bool found = __atomic_load_n(&entry->slot, __ATOMIC_ACQUIRE) == slot && entry->function == function;
    return found ? at(entry->edge & ~ALIAS) : NULL;
}

/* The old table is never reused, since a lookup that a signal interrupted may still be reading it. */
static bool make_room_in_table(struct lane *lane, bool beyond_limit) {
    struct table *old = thread.table;
    if (old->used < old->mask / 2) return true;
    struct table *larger = new_table(lane, 4 * (old->mask + 1), beyond_limit);
    if (!larger) return false;
    for (struct entry *entry = old->entries; entry <= old->entries + old->mask; entry++)
        if (entry->slot) *probe(larger, entry->slot, entry->function) = *entry;
    larger->used = old->used;
    PUBLISH(lane->table, offset_of(larger));
    thread.table = larger;
    return true;
}

static void remember(offset slot, uint64_t function, offset edge) {
    struct entry *entry = probe(thread.table, slot, function);
    if (entry->slot) return;
    thread.table->used++;
    entry->edge = edge;
    entry->function = function;
    PUBLISH(entry->slot, slot);
}

static struct node *owner_of(struct edge *slot) {
    while (slot->tag != NODE_MARK) slot--;
    return (struct node *)(slot + 1) - 1;
}

static struct edge *edge_from(struct lane *lane, struct edge *slot, const struct function *function);

/* The node for a call that `caller` makes through `slot`: one on the path, a new one, or one under OVERFLOW. */
static struct node *node_for(struct lane *lane, struct node *caller, struct edge *slot, const struct function *function) {
    bool is_overflow = offset_of(caller) == lane->overflow;
    for (struct node *above = caller; above->parent; above = at(above->parent))
        if (above->function == function->id) return above;
    struct node *node = caller->parent == lane->overflow ? NULL : new_node(lane, function, is_overflow);
    if (node) {
        node->parent = offset_of(caller);
        node->parent_slot = offset_of(slot);
        return node;
    }
    struct edge *flat = is_overflow ? NULL : edge_from(lane, only_slot(lane->overflow), function);
    return flat ? target(flat) : NULL;
}

/* Finds or makes the edge for a call through a slot of this lane. */
static struct edge *edge_from(struct lane *lane, struct edge *slot, const struct function *function) {
    struct edge *edge = slot->tag == tag_of(function) ? slot : look_up(offset_of(slot), function->id);
    if (edge) return edge;
    struct node *caller = owner_of(slot);
    bool is_overflow = offset_of(caller) == lane->overflow;
    edge = slot->tag == EMPTY ? slot : allocate(lane, sizeof *edge, is_overflow);
    if (!edge) return is_overflow ? NULL : edge_from(lane, only_slot(lane->overflow), function);
    struct node *node = node_for(lane, caller, slot, function);
    if (!node) return NULL;
    if (edge != slot && !make_room_in_table(lane, is_overflow))
        return is_overflow ? NULL : edge_from(lane, only_slot(lane->overflow), function);
    edge->distance = (char *)node - (char *)edge;
    PUBLISH(edge->tag, tag_of(function));
    if (edge != slot) remember(offset_of(slot), function->id, offset_of(edge));
    return edge;
}

/* The slot of this lane that has the same call path: frames outlive their lane in a forked child or a moved fiber. */
static struct edge *own_slot(struct lane *lane, struct edge *slot) {
    struct node *node = owner_of(slot);
    if (node->lane == offset_of(lane)) return slot;
    if (!node->parent) return only_slot(node->function == ROOT ? lane->root : lane->overflow);
    struct edge *above = own_slot(lane, at(node->parent_slot));
    struct function function = {node->function, node->slot_count, node->counter_count};
    struct edge *edge = above ? edge_from(lane, above, &function) : NULL;
    return edge ? target(edge)->slots + (slot - node->slots) : NULL;
}

/* Where in the file the caller's slot lies. */
static offset locate(struct lane *lane, struct edge *slot) {
    if ((uintptr_t)slot - (uintptr_t)process.base < CAPACITY) return offset_of(slot);
    if (slot->tag == NO_CALLER) return offset_of(only_slot(lane->root));
    for (struct inherited *old = process.inherited; old; old = old->older)
        if ((uintptr_t)slot - (uintptr_t)old < old->bytes) return (char *)slot - (char *)old;
    return offset_of(only_slot(lane->overflow)); /* The caller counts into scratch. */
}

static struct edge *add_edge(struct edge *given, const struct function *function) {
    pthread_once(&process.opened, open_profile);
    if (!process.base) return process.gave_up = true, NULL;
    struct lane *lane = thread.lane ?: claim_lane();
    if (!lane) return NULL;
    thread.table = at(lane->table);
    thread.lane = lane;
    thread.salt = offset_of(lane);
    if (!register_names(lane, function->module)) return NULL;
    offset place = locate(lane, given);
    struct edge *slot = own_slot(lane, at(place));
    struct edge *edge = slot ? edge_from(lane, slot, function) : NULL;
    bool is_foreign = slot != given && given->tag != NO_CALLER;
    if (edge && is_foreign && make_room_in_table(lane, true)) remember(place, function->id, offset_of(edge) | ALIAS);
    return edge;
}

static uint64_t set_signal_mask(uint64_t mask) {
    uint64_t old;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, &old, sizeof mask);
    return old;
}

KEEPS_REGISTERS static struct edge *find_edge_slowly(struct edge *slot, const struct function *function) {
    /* Busy: we called the program, which has its own `memcpy` or the like. That is no call in its source. */
    if (thread.busy || process.gave_up) return function->module->scratch;
    struct lane *lane = thread.lane;
    struct edge *edge = lane ? look_up(locate(lane, slot), function->id) : NULL;
    if (!edge && lane && lane->full && slot->tag != EMPTY)
        edge = look_up(offset_of(only_slot(lane->overflow)), function->id);
    if (edge) return edge;

    int saved_errno = errno;
    uint64_t mask = set_signal_mask(-1);
    struct edge *saved_slot = thread.slot;
    PUBLISH(thread.busy, true);
    edge = add_edge(slot, function);
    PUBLISH(thread.busy, false);
    thread.slot = saved_slot;
    if (!edge && process.base) __atomic_fetch_add(&header()->lost, 1, __ATOMIC_RELAXED);
    set_signal_mask(mask);
    errno = saved_errno;
    return edge ?: function->module->scratch;
}

/* The edge on which to count a call of `function`, when `slot` does not hold its tag. */
__attribute__((visibility("hidden"))) KEEPS_REGISTERS struct edge *
__hotfold_find_edge_v2(struct edge *slot, const struct function *function) {
    if (thread.table && !thread.busy && (uintptr_t)slot - (uintptr_t)process.base < CAPACITY) {
        struct edge *edge = look_up(offset_of(slot), function->id);
        if (edge) return edge;
    }
    return find_edge_slowly(slot, function);
}

/* A child's frames still point into the lane of its parent, which goes on using it. So the file moves, and blank
 * memory takes its place: every call from such a frame then finds an empty slot, and goes through `own_slot`. */
static void leave_parents_lane(void) {
    pid_t pid = syscall(SYS_getpid);
    if (!process.base || process.pid == pid) return;
    int saved_errno = errno;
    uint64_t mask = set_signal_mask(-1);
    struct inherited *old = at(0);
    size_t used = header()->used;
    const int blank = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *moved = mmap(NULL, CAPACITY, PROT_NONE, blank, -1, 0);
    if (moved != MAP_FAILED) moved = mremap(old, CAPACITY, CAPACITY, MREMAP_MAYMOVE | MREMAP_FIXED, moved);
    mmap(old, used, PROT_READ | PROT_WRITE, blank | MAP_FIXED, -1, 0);
    *old = (struct inherited){process.inherited, used};
    process.inherited = old;
    process.base = moved == MAP_FAILED ? NULL : moved;
    process.pid = pid;
    thread.lane = NULL;
    thread.table = NULL;
    if (process.base) hide_from_race_detector(process.base, CAPACITY);
    else complain("cannot map the profile in a forked process, which goes uncounted.");
    set_signal_mask(mask);
    errno = saved_errno;
}

__attribute__((constructor(101))) static void watch_forks(void) { pthread_atfork(NULL, NULL, leave_parents_lane); }
