/* Serves twenty requests a second until it is killed. format_invoice takes INVOICE_MICROS of each. */
#include <unistd.h>
#include "../spin.h"

static inline __attribute__((always_inline)) void work(long micros) {
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do {
        for (int i = 0; i < 10000; i++) sink += i;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while ((now.tv_sec - start.tv_sec) * 1000000 + (now.tv_nsec - start.tv_nsec) / 1000 < micros);
}

static KEEP void parse_order(void) { work(1500); }
static KEEP void price_order(void) { work(1500); }
static KEEP void format_invoice(void) { work(INVOICE_MICROS); }
static KEEP void handle(void) { parse_order(); price_order(); format_invoice(); sink++; }

int main(void) {
    for (;;) {
        handle();
        usleep(45000);
    }
}
