/* Moves the code of hot to anonymous memory, as huge-page loaders do, and then runs it for argv[2] milliseconds.
   argv[1] is "mremap" or "mmap". Compile it with -fno-toplevel-reorder. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include "spin.h"

/* On pages of its own, so that it can be moved by code that stays. */
KEEP __attribute__((section("moved"), aligned(65536))) void hot(long ms) { SPIN(ms); }
__attribute__((section("moved"), aligned(65536), used)) void end_of_moved(void) {}

int main(int argc, char **argv) {
    const size_t size = 65536;
    char *copy = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (argc != 3) return 1;
    memcpy(copy, hot, size);
    if (!strcmp(argv[1], "mremap")) {
        mprotect(copy, size, PROT_READ | PROT_EXEC);
        if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, hot) == MAP_FAILED) return 1;
    } else {
        memcpy(mmap(hot, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0), copy, size);
        mprotect(hot, size, PROT_READ | PROT_EXEC);
    }
    fclose(fopen("moved", "w"));
    hot(atol(argv[2]));
    return sink == 1;
}
