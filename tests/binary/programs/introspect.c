/* Finds things in its own image, by the means that each macro chooses. */
#define _GNU_SOURCE
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>

extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));
__attribute__((used, visibility("hidden"))) const char greeting[] = "hello";

#define NOTE(owner, type, payload) \
  ".pushsection .note.own,\"a\",@note\n.balign 4\n.long 4, 4, " type "\n.asciz \"" owner "\"\n" payload "\n.popsection\n"

#if defined(DISTANCE_OUT)
__asm__(NOTE("Own", "9", ".long greeting - ."));
#elif defined(CODE_IN) || defined(POINTER_IN) || defined(DISTANCE_IN)
/* Of a type that holds no addresses, so that only the reference keeps it in place. */
__asm__(NOTE("FDO", "0xcafe1a7e", "stamp: .asciz \"{ }\""));
extern const char stamp[] __attribute__((visibility("hidden")));
#endif

#if defined(POINTER_IN)
const char *volatile pointer = stamp;
#elif defined(DISTANCE_IN)
__asm__(".pushsection .rodata\n.balign 4\ndistance: .long stamp - .\n.popsection");
extern const int distance __attribute__((visibility("hidden")));
#endif

#ifdef TAIL
/* lld and gold put this near the end of the first segment, so it settles how full the last page is. */
__attribute__((used, retain, aligned(4096))) const char tail[TAIL] = {1};
#endif

__attribute__((noinline)) static void walk_headers(void) {
  const char *image = (const char *)&__ehdr_start;
  const ElfW(Phdr) *table = (const void *)(image + __ehdr_start.e_phoff);
  unsigned long caller = (unsigned long)__builtin_return_address(0), bias = __ehdr_start.e_type == ET_DYN ? (long)image : 0;
  printf("table %d, count %d, entry %d\n", (unsigned long)table == getauxval(AT_PHDR),
         __ehdr_start.e_phnum == getauxval(AT_PHNUM), bias + __ehdr_start.e_entry == getauxval(AT_ENTRY));
  for (const ElfW(Phdr) *each = table; each < table + __ehdr_start.e_phnum; each++) {
    const char *start = (const char *)(bias + each->p_vaddr);
    if (each->p_type == PT_LOAD && caller - (unsigned long)start < each->p_memsz) puts("the caller is loaded");
    const char *owner = each->p_type == PT_NOTE ? memmem(start, each->p_memsz, "Own", 4) : 0;
    if (owner) printf("greeting %d\n", owner + 4 + *(const int *)(owner + 4) == greeting);
  }
}

int main(void) {
  walk_headers();
#if defined(CODE_IN)
  puts(stamp);
#elif defined(POINTER_IN)
  puts(pointer);
#elif defined(DISTANCE_IN)
  puts((const char *)&distance + distance);
#endif
  return 0;
}
