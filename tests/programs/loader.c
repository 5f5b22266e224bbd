/* Calls into libraries built from plugin.c; argv[1] picks how. Linked against one of them. */
#include <assert.h>
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>
#include "spin.h"

void plugin_nothing(void);
KEEP void call_through_plt(void) {
    for (long end = cpu_ms() + 1500; cpu_ms() < end;)
        for (int i = 0; i < 100000; i++) plugin_nothing();
}

typedef void Entry(void);

/* Keeps all of the libraries mapped while it runs each. */
KEEP void run_all(int count, char **paths) {
    Entry *entries[count];
    for (int i = 0; i < count; i++) entries[i] = dlsym(dlopen(paths[i], RTLD_NOW), "plugin_main");
    for (int i = 0; i < count; i++) entries[i]();
    sink++;
}

/* Each of the two callers runs one library only, and says where that was mapped. */
#define RUN(PATH) \
    void *library = dlopen(PATH, RTLD_NOW); \
    Entry *entry = dlsym(library, "plugin_main"); \
    entry(); \
    dlclose(library); \
    return (long)entry >> 12
KEEP long run_a(void) { RUN("./a.so"); }
KEEP long run_b(void) { RUN("./b.so"); }
KEEP void alternate(void) { for (long end = cpu_ms() + 2000; cpu_ms() < end;) assert(run_a() == run_b()); }

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "plt")) call_through_plt();
    if (!strcmp(argv[1], "all")) run_all(argc - 2, argv + 2);
    if (!strcmp(argv[1], "alternate")) alternate();
    while (!strcmp(argv[1], "forever")) sink += run_a() + run_b() + usleep(100000);
    sink++;
    return 0;
}
