/* Calls a function that is too large for the compiler to inline, unless a profile says that the call is hot. */
#include "../spin.h"

#define ROUND(BITS) value = (value ^ value >> (BITS)) * 0x9e3779b97f4a7c15 + (BITS);
#define FOUR(BITS) ROUND(BITS) ROUND(BITS + 1) ROUND(BITS + 2) ROUND(BITS + 3)

unsigned long mix(unsigned long value) {
    FOUR(4) FOUR(8) FOUR(12) FOUR(16) FOUR(20) FOUR(24)
    return value;
}

static inline unsigned long step(unsigned long value) {
    return mix(value) + 1; /* hot */
}

int main(int argc, char **argv) {
    unsigned long sum = argc;
    if (argv[1]) sum = mix(sum); /* cold */
    for (long end = cpu_ms() + 1000; cpu_ms() < end;)
        for (int i = 0; i < 100000; i++) sum = step(sum);
    sink = sum;
    return 0;
}
