/* hoard PROCESSES MAPPINGS: that many processes map this file's code that many times each. The first then takes a new
 * name every moment. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>
#include "spin.h"

int main(int argc, char **argv) {
    int file = open(argv[0], O_RDONLY);
    char name[16];
    for (int process = 0; process < atoi(argv[1]); process++) {
        if (fork()) {
            usleep(100000);
            continue;
        }
        for (int i = 0; i < atoi(argv[2]); i++) {
            mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
            if (i % 256 == 0) usleep(1000);
        }
        pause();
    }
    for (unsigned serial = 0;; serial++) {
        sprintf(name, "h%u", serial);
        prctl(PR_SET_NAME, name);
        for (int i = 0; i < 100000; i++) sink += i;
    }
}
