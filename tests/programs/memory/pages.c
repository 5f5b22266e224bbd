/* Gets 64 MiB of anonymous memory in each of several ways, gives some back, and then waits. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include "../spin.h"

enum { SIZE = 64 << 20 };

static inline __attribute__((always_inline)) char *map(size_t bytes, int flags) {
    return mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

/* Each function has something to do after its last call, so that it keeps its frame. */
#define WAY(NAME, BODY) KEEP char *NAME(void) { char *start; BODY; sink++; return start; }
WAY(earlier, start = memset(map(SIZE, 0), 1, SIZE))
WAY(touched, start = memset(map(SIZE, 0), 2, SIZE))
WAY(populated, start = map(SIZE, MAP_POPULATE))
WAY(huge, madvise(start = map(SIZE, 0), SIZE, MADV_HUGEPAGE); memset(start, 3, SIZE))
WAY(filled_by_read, sink += read(open("/dev/zero", O_RDONLY), start = map(SIZE, 0), SIZE))
WAY(moved, start = mremap(memset(map(SIZE, 0), 4, SIZE), SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, map(SIZE, 0)))
WAY(half_unmapped, munmap(start = memset(map(2 * SIZE, 0), 5, 2 * SIZE), SIZE))
WAY(advised_away, madvise(start = memset(map(SIZE, 0), 6, SIZE), SIZE, MADV_DONTNEED))
WAY(touched_again, memset(start = advised_away(), 7, SIZE))
WAY(page_cache, sink += write(open("cached", O_WRONLY | O_CREAT, 0600), start = map(SIZE, 0), SIZE))

static void go_on(int signal) { sink += signal; }

int main(void) {
    signal(SIGUSR1, go_on);
    earlier();
    puts("ready");
    fflush(stdout);
    pause();
    touched(), populated(), huge(), filled_by_read(), moved(), half_unmapped(), touched_again(), page_cache();
    puts("done");
    fflush(stdout);
    pause();
    return 0;
}
