/* "load PATH" runs a plugin whose file may shrink under it. "jit" runs generated code, and names more without end. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __x86_64__
static const unsigned char countdown[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
#else
static const unsigned countdown[] = {0xa9bf7bfd, 0x910003fd, 0xf1000400, 0x54ffffe1, 0xa8c17bfd, 0xd65f03c0};
#endif

int main(int argc, char **argv) {
    char path[64], *page;
    if (argc == 3) {
        void *library = dlopen(argv[2], RTLD_NOW);
        if (library) ((void (*)(void))dlsym(library, "plugin_main"))();
        return 0;
    }
    page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, countdown, sizeof countdown);
    __builtin___clear_cache(page, page + sizeof countdown);

    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    for (long i = 1;; i++) {
        fprintf(map, "%lx 10 function_%ld\n", (long)page + 16 * i, i);
        ((void (*)(long))page)(20000);
    }
}
