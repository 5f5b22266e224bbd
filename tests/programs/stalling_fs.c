/* A FUSE file system at argv[1] in which every name is a copy of the file argv[2]. On SIGUSR1 it stops answering. */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static int device;
static volatile sig_atomic_t is_stalled;
static char request[FUSE_MIN_READ_BUFFER + (1 << 17)], content[1 << 17];

static void stall(int signal) { is_stalled = signal; }

static void reply(int error, const void *body, size_t size) {
    struct fuse_out_header header = {sizeof header + size, -error, ((struct fuse_in_header *)request)->unique};
    if (writev(device, (struct iovec[]){{&header, sizeof header}, {(void *)body, size}}, 2) < 0) perror("reply");
}

int main(int argc, char **argv) {
    struct stat source;
    char options[96];
    int file = argc == 3 ? open(argv[2], O_RDONLY) : -1;
    device = open("/dev/fuse", O_RDWR);
    sprintf(options, "fd=%d,rootmode=40755,user_id=0,group_id=0,allow_other", device);
    if (fstat(file, &source) || mount("stalling", argv[1], "fuse", 0, options)) return perror("mount"), 1;
    signal(SIGUSR1, stall);
    /* A request that was read and never answered is the kind of wait that not even SIGKILL ends. */
    while (read(device, request, sizeof request) > 0) {
        struct fuse_in_header *header = (void *)request;
        struct fuse_read_in *range = (void *)(header + 1);
        int is_root = header->nodeid == FUSE_ROOT_ID && header->opcode != FUSE_LOOKUP;
        struct fuse_attr attr = {.ino = is_root ? 1 : 2, .size = source.st_size, .nlink = 1,
                                 .mode = 0755 | (is_root ? S_IFDIR : S_IFREG)};
        ssize_t size;
        switch (is_stalled ? FUSE_FORGET : header->opcode) {
        case FUSE_INIT:
            reply(0, &(struct fuse_init_out){.major = 7, .minor = 31, .max_write = 4096}, sizeof(struct fuse_init_out));
            break;
        case FUSE_LOOKUP:
            reply(0, &(struct fuse_entry_out){.nodeid = 2, .attr = attr}, sizeof(struct fuse_entry_out));
            break;
        case FUSE_GETATTR: reply(0, &(struct fuse_attr_out){.attr = attr}, sizeof(struct fuse_attr_out)); break;
        case FUSE_OPEN: reply(0, &(struct fuse_open_out){.open_flags = FOPEN_KEEP_CACHE}, sizeof(struct fuse_open_out)); break;
        case FUSE_READ:
            size = pread(file, content, range->size < sizeof content ? range->size : sizeof content, range->offset);
            reply(0, content, size < 0 ? 0 : size);
            break;
        case FUSE_FLUSH: case FUSE_RELEASE: reply(0, NULL, 0); break;
        case FUSE_FORGET: case FUSE_BATCH_FORGET: case FUSE_INTERRUPT: break;
        default: reply(ENOSYS, NULL, 0);
        }
    }
    return 0;
}
