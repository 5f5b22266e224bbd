/* sprawl THREADS DEPTH
 * Each thread touches half a mebibyte under a call chain of its own, DEPTH frames deep, and waits there for ever. */
#include <pthread.h>
#include <string.h>
#include <unistd.h>
#include "../spin.h"

#define HELD_BYTES (512 << 10)

typedef void Step(unsigned long path, int depth);
static Step *steps[2];
static int full_depth;

static KEEP void hold(void) {
    sink += (unsigned long)memset(malloc(HELD_BYTES), 1, HELD_BYTES);
    for (;;) pause();
}

#define STEP(NAME) \
    static KEEP void NAME(unsigned long path, int depth) { \
        path = path * 6364136223846793005 + 1442695040888963407; \
        if (depth > 1) steps[path >> 63](path, depth - 1); else hold(); \
        sink++; \
    }
STEP(left)
STEP(right)
static Step *steps[2] = {left, right};

static void *descend(void *path) {
    left((unsigned long)path, full_depth);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    full_depth = atoi(argv[2]);
    for (long index = atol(argv[1]); index > 0; index--) {
        if (pthread_create(&thread, NULL, descend, (void *)index)) return 1;
        usleep(1000);
    }
    for (;;) pause();
}
