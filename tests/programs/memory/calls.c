/* Calls malloc and free, argv[1] times each, and prints how many nanoseconds a call took. */
#include <stdio.h>
#include <stdlib.h>
#include "../spin.h"

int main(int argc, char **argv) {
    long count = argc > 1 ? atol(argv[1]) : 1;
    double start = cpu_ms();
    for (long i = 0; i < count; i++) {
        void *volatile block = malloc(100);
        free(block);
    }
    printf("%.0f\n", (cpu_ms() - start) * 1e6 / (2 * count));
    return 0;
}
