/* slow: format_invoice has the C library do four times the work. contended: threads queue in reserve_stock. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include "../spin.h"

static pthread_mutex_t stock = PTHREAD_MUTEX_INITIALIZER;

static KEEP void parse_order(void) { for (int i = 0; i < 100000; i++) sink += i; }
static KEEP void price_order(void) { for (int i = 0; i < 100000; i++) sink ^= i; }
static KEEP void format_invoice(int lines) {
    char text[64];
    for (int i = 0; i < lines; i++) sink += snprintf(text, sizeof text, "%d %g %s", i, i * 1.37, "item") + atof(text);
}
static KEEP void handle(int lines) { parse_order(); price_order(); format_invoice(lines); sink++; }
static KEEP void serve(int lines) { for (int i = 0; i < 1000; i++) handle(lines); }

static KEEP void write_ledger(void) { usleep(10000); sink++; }
static KEEP void reserve_stock(void) {
    pthread_mutex_lock(&stock);
    write_ledger();
    pthread_mutex_unlock(&stock);
}
static void *work(void *unused) { for (int i = 0; i < 25; i++) reserve_stock(); return unused; }

int main(int argc, char **argv) {
    if (argc != 2) return 1;
    if (strcmp(argv[1], "contended")) {
        serve(strcmp(argv[1], "slow") ? 400 : 1600);
        return 0;
    }
    pthread_t workers[4];
    for (int i = 0; i < 4; i++) pthread_create(&workers[i], NULL, work, NULL);
    for (int i = 0; i < 4; i++) pthread_join(workers[i], NULL);
    return 0;
}
