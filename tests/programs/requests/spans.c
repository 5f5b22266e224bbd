/* Two threads that publish their current span as OpenTelemetry's thread context. The argument is the milliseconds of CPU
 * for each function, and for a warm-up. With LIBRARY it is only the variable, which a build with LOADS gets from
 * ./libspan.so. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include "../spin.h"

#ifndef LOADS
__thread long neighbour[3] = {1};
__thread void *otel_thread_ctx_v1;
void set_context(void *record) { otel_thread_ctx_v1 = record; }
#else
static void (*set_context)(void *);
#endif

#ifndef LIBRARY
struct record {
    uint8_t trace[16], span[8], valid, flags;
    uint16_t size;
    char attributes[32];
};

/* An attribute is its key's index, its length and its text. The last of one key counts, and there is no key 7. */
static struct record cart = {{0xca, [15] = 1}, {0xa0, [7] = 1}, 1, 0, 16, "\1\4/old\1\5/cart\7\1x"};
static struct record search = {{0x5e, [15] = 2}, {0xb0, [7] = 2}, 1, 0, 0, ""};
static struct record unfinished = {{0xde, [15] = 3}, {0xc0, [7] = 3}, 0, 0, 0, ""};

/* attributes { key: "threadlocal.attribute_key_map", value { array { "tenant", "http.route" } } } */
static const char PAYLOAD[] = "\x12\x3b\x0a\x1dthreadlocal.attribute_key_map\x12\x1a\x2a\x18"
                              "\x0a\x08\x0a\x06tenant\x0a\x0c\x0a\x0ahttp.route";

static void publish_process_context(void) {
    struct { char signature[8]; uint32_t version, size; uint64_t published; const char *payload; } header =
        {"OTEL_CTX", 2, sizeof PAYLOAD - 1, 1, PAYLOAD};
    int file = memfd_create("OTEL_CTX", 0);
    if (ftruncate(file, sizeof header)) exit(1);
    memcpy(mmap(0, sizeof header, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0), &header, sizeof header);
}

static long milliseconds;

static KEEP void fill_cart(void) { SPIN(milliseconds / 4); }
static KEEP void rank_results(void) { SPIN(milliseconds / 4); }
static KEEP void check_health(void) { SPIN(milliseconds / 8); }

static void *serve(void *unused) {
    for (int request = 0; request < 2; request++) {
        set_context(&cart), fill_cart();
        set_context(&unfinished), check_health();
        set_context(&search), rank_results();
        set_context(0), check_health();
    }
    return unused;
}

int main(int argc, char **argv) {
#ifdef LOADS
    set_context = dlsym(dlopen("./libspan.so", RTLD_NOW), "set_context");
#endif
    milliseconds = argc == 2 ? atol(argv[1]) : 0;
    publish_process_context();
    SPIN(milliseconds);
    pthread_t other;
    pthread_create(&other, NULL, serve, NULL);
    serve(NULL);
    return pthread_join(other, NULL);
}
#endif
