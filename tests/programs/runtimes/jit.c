/* `jit MS [COMMAND]` spends MS milliseconds in generated code at 0x10000000, then runs COMMAND and exits. */

#include <string.h>
#include <sys/mman.h>

#include "../spin.h"

/* Keeps a frame record and counts its argument down. */
#ifdef __x86_64__
static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0x83, 0xef, 0x01, 0x75, 0xfa, 0xc9, 0xc3};
#else
static const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xf1000400, 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#endif

KEEP void call_generated(long milliseconds) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    char *page = mmap((void *)0x10000000, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, flags, -1, 0);
    memcpy(page, code, sizeof code);
    __builtin___clear_cache(page, page + sizeof code);
    for (long end = cpu_ms() + milliseconds; cpu_ms() < end;) ((void (*)(long))page)(2000000);
}

int main(int argc, char **argv) {
    call_generated(atol(argv[1]));
    return argc > 2 && system(argv[2]) != 0;
}
