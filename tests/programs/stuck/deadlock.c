/* Two threads each wait for the other's mutex, while the main thread runs. It prints a line once they do. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
#include "../spin.h"

static pthread_mutex_t left = PTHREAD_MUTEX_INITIALIZER, right = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t both;

KEEP void take_right(void) { pthread_mutex_lock(&right); sink++; }
KEEP void take_left(void) { pthread_mutex_lock(&left); sink += 2; }
KEEP void keep_busy(void) { for (;;) sink++; }

static void *first(void *unused) {
    pthread_setname_np(pthread_self(), "first");
    take_left();
    pthread_barrier_wait(&both);
    take_right();
    return unused;
}

static void *second(void *unused) {
    pthread_setname_np(pthread_self(), "second");
    take_right();
    pthread_barrier_wait(&both);
    take_left();
    return unused;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_barrier_init(&both, NULL, 3);
    pthread_create(&thread, NULL, first, argv);
    pthread_create(&thread, NULL, second, argv);
    pthread_barrier_wait(&both);
    usleep(100000);
    puts("stuck");
    fflush(stdout);
    if (argc > 1) keep_busy();
    return pause();
}
