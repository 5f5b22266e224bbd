/* Loads two BPF programs in turn, again and again, and runs each from a function of its own. The kernel tends to give
 * one the address that the other had. */
#include <linux/bpf.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include "spin.h"

#define LENGTH 1000

static inline __attribute__((always_inline)) void run(const char *name) {
    static struct bpf_insn code[LENGTH] = {{BPF_JMP | BPF_CALL, .imm = BPF_FUNC_get_prandom_u32}};
    static union bpf_attr load, test;
    static char packet[64];
    for (int i = 1; i < LENGTH - 1; i++) code[i] = (struct bpf_insn){BPF_ALU64 | BPF_MUL | BPF_X};
    code[LENGTH - 1].code = BPF_JMP | BPF_EXIT;
    load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, load.insns = (long)code, load.insn_cnt = LENGTH, load.license = (long)"MIT";
    strncpy(load.prog_name, name, sizeof load.prog_name - 1);
    int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    test.test.prog_fd = program, test.test.data_in = (long)packet, test.test.data_size_in = sizeof packet, test.test.repeat = 1000;
    for (long end = cpu_ms() + 150; cpu_ms() < end;)
        if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &test, sizeof test)) perror(name), exit(1);
    close(program);
    usleep(30000);
}

KEEP void run_first(void) { run("first"); }
KEEP void run_second(void) { run("second"); }

int main(void) {
    for (int i = 0; i < 5; i++) run_first(), run_second();
    return 0;
}
