/* _start > outer > hot, for 32-bit x86. It needs no C library, so it needs no 32-bit packages. */
static volatile unsigned sink;

static __attribute__((noipa)) void hot(void) { for (unsigned i = 0; i < 1000000000; i++) sink += i; }
static __attribute__((noipa)) void outer(void) { hot(); sink++; }

void _start(void) {
    outer();
    __asm__ volatile("int $0x80" : : "a"(1), "b"(0)); /* exit(0) */
}
