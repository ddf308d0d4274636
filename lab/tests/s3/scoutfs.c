// A stand-in for ScoutFS, to be preloaded over a filesystem that can punch holes.
//
// Every filesystem claims to be ScoutFS, and the ioctl that moves blocks behaves as the real one:
// it wants aligned offsets, refuses to move onto data, empties the source, and may fail midway.
//
//   SCOUTFS_LOG=FILE     a line with the length of each piece that is moved
//   SCOUTFS_FAULT=N,E    before the Nth piece, from 0, fail with errno E; with E 0, die instead
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MOVE_BLOCKS 0x4030E80DUL
#define BLOCK 4096
#define PIECE (1 << 20)

struct move {
    uint64_t from_fd, from_off, len, to_off, data_version, flags;
};

int fstatfs(int fd, struct statfs *stat) {
    int status = syscall(SYS_fstatfs, fd, stat);
    if (status == 0) stat->f_type = 0x554f4353;
    return status;
}

static int fault(void) {
    static _Atomic int pieces;
    const char *plan = getenv("SCOUTFS_FAULT");
    int nth, error;
    if (!plan || sscanf(plan, "%d,%d", &nth, &error) != 2 || pieces++ != nth) return 0;
    if (error == 0) raise(SIGKILL);
    return error;
}

static int move_piece(int from, off_t at, int to, off_t to_at, off_t len) {
    off_t in_the_way = lseek(to, to_at, SEEK_DATA);
    if (in_the_way >= 0 && in_the_way < to_at + len) return EINVAL;
    char *data = malloc(len);
    int moved = data && pread(from, data, len, at) == len && pwrite(to, data, len, to_at) == len &&
                fallocate(from, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, at, len) == 0;
    free(data);
    FILE *log = moved && getenv("SCOUTFS_LOG") ? fopen(getenv("SCOUTFS_LOG"), "a") : NULL;
    if (log) fprintf(log, "%lld\n", (long long)len), fclose(log);
    return moved ? 0 : EIO;
}

static int move_blocks(int to, const struct move *move) {
    int from = move->from_fd;
    struct stat source, target;
    if (fstat(from, &source) || fstat(to, &target)) return EBADF;
    if (source.st_dev != target.st_dev) return EXDEV;
    off_t end = move->from_off + move->len;
    if (move->flags || source.st_ino == target.st_ino || (move->from_off | move->to_off) % BLOCK ||
        (move->len % BLOCK && end != source.st_size))
        return EINVAL;
    for (off_t at = move->from_off, stop; (at = lseek(from, at, SEEK_DATA)) >= 0 && at < end; at = stop) {
        stop = lseek(from, at, SEEK_HOLE);
        if (stop > end) stop = end;
        if (stop > at + PIECE) stop = at + PIECE;
        int error = fault();
        if (!error) error = move_piece(from, at, to, move->to_off + at - move->from_off, stop - at);
        if (error) return error;
    }
    return 0;
}

int ioctl(int fd, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (request != MOVE_BLOCKS) return syscall(SYS_ioctl, fd, request, argument);
    errno = move_blocks(fd, argument);
    return errno ? -1 : 0;
}
