/* Waits in known ways, and prints how many microseconds each took by its own clock; argv[1] picks the ways. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include "spin.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int there[2], back[2];
static char byte;

static long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Time off the CPU is what the clock says, less what the thread ran. */
#define TIMED(CALL) do { \
    long start = now_us() - cpu_ms() * 1000; \
    CALL(); \
    printf(#CALL " %ld\n", now_us() - cpu_ms() * 1000 - start); \
} while (0)

KEEP void on_timer(void) { for (int i = 0; i < 60; i++) usleep(10000); sink++; }
KEEP void on_mutex(void) { pthread_mutex_lock(&mutex); sink++; }
KEEP void on_pipe(void) { sink += read(back[0], &byte, 1); }
KEEP void on_child(void) { if (!vfork()) { usleep(500000); _exit(0); } sink++; }
KEEP void on_cpu(void) { SPIN(500); }
KEEP void long_wait(void) { sleep(5); sink++; }
KEEP void short_waits(void) {
    for (int i = 0; i < 500000; i++) sink += write(there[1], &byte, 1) + read(back[0], &byte, 1);
}

static void *hold_then_write(void *unused) {
    pthread_mutex_lock(&mutex);
    sink += write(back[1], &byte, 1);
    usleep(400000);
    pthread_mutex_unlock(&mutex);
    usleep(800000);
    sink += write(back[1], &byte, 1);
    return unused;
}
static void *echo(void *unused) {
    while (read(there[0], &byte, 1) == 1) sink += write(back[1], &byte, 1);
    return unused;
}
static void *wait_long(void *unused) { TIMED(long_wait); return unused; }
static void *compete(void *unused) { for (;;) sink++; return unused; }

int main(int argc, char **argv) {
    pthread_t thread, other;
    cpu_set_t one_cpu;
    if (argc != 2 || pipe(there) || pipe(back)) return 1;
    CPU_ZERO(&one_cpu);
    CPU_SET(sched_getcpu(), &one_cpu);
    if (!strcmp(argv[1], "known")) {
        TIMED(on_timer);
        pthread_create(&thread, NULL, hold_then_write, NULL);
        sink += read(back[0], &byte, 1);
        TIMED(on_mutex);
        TIMED(on_pipe);
    } else if (!strcmp(argv[1], "states")) {
        TIMED(on_timer);
        TIMED(on_child);
        sched_setaffinity(0, sizeof one_cpu, &one_cpu);
        pthread_create(&thread, NULL, compete, NULL);
        TIMED(on_cpu);
    } else {
        sched_setaffinity(0, sizeof one_cpu, &one_cpu);
        pthread_create(&thread, NULL, wait_long, NULL);
        pthread_create(&other, NULL, echo, NULL);
        TIMED(short_waits);
        /* The long wait is to end among short ones. */
        while (pthread_tryjoin_np(thread, NULL)) sink += write(there[1], &byte, 1) + read(back[0], &byte, 1);
    }
    return 0;
}
