/* Leaks 200 MiB in one function, while another allocates and frees ten times as much. With an argument, it only
   leaks, and with two it does so slowly and then stays. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include "../spin.h"

enum { MIB = 1 << 20 };
static void *volatile block;

KEEP void leak(void) {
    for (int i = 0; i < 16; i++) block = memset(malloc(MIB / 16), 1, MIB / 16);
    sink++;
}

/* Blocks of this size are mapped afresh each time, so their pages are touched for the first time too. */
KEEP void churn(void) {
    free(block = memset(block = malloc(40 * MIB), 1, 40 * MIB));
    sink++;
}

int main(int argc, char **argv) {
    for (int i = 0; i < 200; i++) {
        leak();
        if (i % 4 == 0 && argc == 1) churn();
        if (argc > 2) usleep(25000);
    }
    return argc > 2 ? pause() : 0;
}
