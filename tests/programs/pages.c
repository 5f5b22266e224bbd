/* Touches argv[1] fresh pages in touch_few, and three times as many in touch_many; then yields argv[2] times. */
#include <sys/mman.h>
#include <unistd.h>
#include "spin.h"

static inline __attribute__((always_inline)) void touch(long pages) {
    long page = sysconf(_SC_PAGESIZE);
    volatile char *memory = mmap(NULL, pages * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)memory, pages * page, MADV_NOHUGEPAGE);
    for (long i = 0; i < pages; i++) memory[i * page] = 1;
    munmap((void *)memory, pages * page);
    sink++;
}

KEEP void touch_few(long pages) { touch(pages); }
KEEP void touch_many(long pages) { touch(pages); }
KEEP void nap(long times) { while (times--) usleep(200); sink++; }

int main(int argc, char **argv) {
    if (argc != 3) return 1;
    touch_few(atol(argv[1]));
    touch_many(3 * atol(argv[1]));
    nap(atol(argv[2]));
    return 0;
}
