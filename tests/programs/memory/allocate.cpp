// Keeps 16 MiB from each function of an allocator, and frees as much again.
#include <cstdio>
#include <cstdlib>
#include <malloc.h>
#include <new>

constexpr size_t size = 64 << 10;
struct alignas(4096) Aligned { char bytes[size]; };
static void *volatile block;

#define WAY(NAME, ALLOCATE, FREE) \
    extern "C" __attribute__((noinline)) void NAME() { \
        for (int i = 0; i < 512; i++) { \
            void *p; \
            ALLOCATE; \
            block = p; \
            if (i % 2) FREE; \
        } \
    }
WAY(by_malloc, p = malloc(size), free(p))
WAY(by_calloc, p = calloc(size / 8, 8), free(p))
WAY(by_realloc, block = malloc(16); p = realloc(block, size), free(p))
WAY(by_aligned_alloc, p = aligned_alloc(4096, size), free(p))
WAY(by_posix_memalign, if (posix_memalign(&p, 256, size)) abort(), free(p))
WAY(by_new, p = new char[size], delete[] static_cast<char *>(p))
WAY(by_aligned_new, p = new Aligned, delete static_cast<Aligned *>(p))

int main(int argc, char **) {
    by_malloc(), by_calloc(), by_realloc(), by_aligned_alloc(), by_posix_memalign(), by_new(), by_aligned_new();
    if (argc == 1) return 0;
    // A return probe would make this exception end the program.
    try {
        block = new char[(size_t(1) << 60) + argc];
    } catch (const std::bad_alloc &) {
        puts("caught");
    }
}
