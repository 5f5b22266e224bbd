/* x86-64 functions that align their stacks, and so describe their frames with DWARF expressions. */
#include "spin.h"

/* Each saves the stack pointer of its entry, as hand-written assembly does. The CFA is *(rsp + N) + 8. */
void saved_in_frame(void (*callee)(int));
void saved_in_red_zone(long count);
__asm__(".text\n"
        ".type saved_in_frame, @function\n"
        "saved_in_frame: .cfi_startproc\n"
        "  mov %rsp, %rax; .cfi_def_cfa_register %rax\n"
        "  push %rbx; .cfi_offset %rbx, -16\n"
        "  push %rbp; .cfi_offset %rbp, -24\n"
        "  sub $300, %rsp; and $-64, %rsp\n"
        "  mov %rax, 136(%rsp); .cfi_escape 0x0f, 6, 0x77, 0x88, 0x01, 0x06, 0x23, 8\n"
        "  xor %ebp, %ebp; mov %rdi, %rbx; mov $100, %edi; call *%rbx\n"
        "  mov 136(%rsp), %rax; .cfi_def_cfa %rax, 8\n"
        "  mov -8(%rax), %rbx; mov -16(%rax), %rbp; .cfi_restore %rbx; .cfi_restore %rbp\n"
        "  mov %rax, %rsp; .cfi_def_cfa_register %rsp\n"
        "  ret; .cfi_endproc\n"
        ".size saved_in_frame, . - saved_in_frame\n"
        ".type saved_in_red_zone, @function\n"
        "saved_in_red_zone: .cfi_startproc\n"
        "  mov %rsp, %rax; .cfi_def_cfa_register %rax\n"
        "  sub $64, %rsp; and $-64, %rsp\n"
        "  mov %rax, -8(%rsp); .cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8\n"
        "  xor %eax, %eax\n"
        "1: dec %rdi; jnz 1b\n"
        "  mov -8(%rsp), %rsp; .cfi_def_cfa %rsp, 8\n"
        "  ret; .cfi_endproc\n"
        ".size saved_in_red_zone, . - saved_in_red_zone\n");

/* With arguments on the stack too, GCC saves the CFA below the frame record. */
KEEP void many(long a, long b, long c, long d, long e, long f, long g) { sink += a + b + c + d + e + f + g; }
KEEP void realigned(int size) {
    volatile char bytes[size];
    _Alignas(64) volatile char aligned[64];
    bytes[0] = aligned[0] = 1;
    many(1, 2, 3, 4, 5, 6, 7);
    for (long end = cpu_ms() + 1000; cpu_ms() < end;) saved_in_red_zone(5000000);
    sink += bytes[0] + aligned[0];
}

/* Its own caller is found only if the frames below it give its frame pointer back. */
KEEP void with_frame_pointer(int size) {
    volatile char bytes[size];
    bytes[0] = 1;
    saved_in_frame(realigned);
    sink += bytes[0];
}

int main(int argc, char **argv) {
    with_frame_pointer(argc * 100);
    sink++;
    return 0;
}
