/* A view of the directory $BACK that PostgreSQL can run on. The words in the file $QUIRK_FILE say
 * how it misbehaves at the moment:
 *
 *   sameinode    every directory named "data" has one inode number, as Btrfs subvolumes behind FUSE do
 *   renumber     every inode number changes, as after a remount of sshfs
 *   noexchange   a rename with flags gives EINVAL, as on NFS
 *   lostreply    a rename of the branch's own names works and gives ENOENT, as when NFS repeats it
 *   fail:NAME    a rename of NAME gives EIO, and does nothing
 */
#define FUSE_USE_VERSION 31
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fuse.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int back;

/* A path of the mount, relative to `back`. */
#define AT(path) back, ((path)[1] ? (path) + 1 : ".")

static int status(long result) { return result < 0 ? -errno : (int)result; }

static int has_quirk(const char *word) {
    char text[256] = "";
    int file = open(getenv("QUIRK_FILE"), O_RDONLY);
    int length = read(file, text, sizeof text - 1);
    close(file);
    for (char *rest = text, *found; length > 0 && (found = strsep(&rest, " "));)
        if (!strcmp(found, word)) return 1;
    return 0;
}

/* This process is root, and what it makes has to be the caller's. */
static int give_to_caller(const char *path, int result) {
    struct fuse_context *caller = fuse_get_context();
    return status(result < 0 ? result : fchownat(AT(path), caller->uid, caller->gid, AT_SYMLINK_NOFOLLOW));
}

static void *start(struct fuse_conn_info *connection, struct fuse_config *config) {
    config->use_ino = config->hard_remove = 1;
    config->attr_timeout = config->entry_timeout = 0;
    return NULL;
}

static int get_attributes(const char *path, struct stat *found, struct fuse_file_info *file) {
    if (path ? fstatat(AT(path), found, AT_SYMLINK_NOFOLLOW) : fstat(file->fh, found)) return -errno;
    if (!path || !S_ISDIR(found->st_mode)) return 0;
    if (has_quirk("renumber")) found->st_ino += 1 << 30;
    if (has_quirk("sameinode") && !strcmp(basename(path), "data")) found->st_ino = 256;
    return 0;
}

static int rename_entry(const char *from, const char *to, unsigned flags) {
    char failure[NAME_MAX + 6];
    snprintf(failure, sizeof failure, "fail:%s", basename(from));
    if (flags && has_quirk("noexchange")) return -EINVAL;
    if (has_quirk(failure)) return -EIO;
    if (renameat2(AT(from), AT(to), flags)) return -errno;
    /* The server's own renames lie deeper. */
    int is_the_branchs = strchr(from + 1, '/') == strrchr(from, '/');
    return is_the_branchs && has_quirk("lostreply") ? -ENOENT : 0;
}

static int list(const char *path, void *buffer, fuse_fill_dir_t add, off_t offset,
                struct fuse_file_info *file, enum fuse_readdir_flags flags) {
    DIR *directory = fdopendir(openat(AT(path), O_DIRECTORY));
    if (!directory) return -errno;
    for (struct dirent *entry; (entry = readdir(directory));) {
        struct stat known = {.st_ino = entry->d_ino, .st_mode = DTTOIF(entry->d_type)};
        add(buffer, entry->d_name, &known, 0, 0);
    }
    return status(closedir(directory));
}

static int open_file(const char *path, struct fuse_file_info *file) {
    int descriptor = openat(AT(path), file->flags);
    file->fh = descriptor;
    return descriptor < 0 ? -errno : 0;
}

static int create_file(const char *path, mode_t mode, struct fuse_file_info *file) {
    int descriptor = openat(AT(path), file->flags, mode);
    file->fh = descriptor;
    return give_to_caller(path, descriptor);
}

static int read_file(const char *path, char *buffer, size_t size, off_t at, struct fuse_file_info *file) {
    return status(pread(file->fh, buffer, size, at));
}

static int write_file(const char *path, const char *buffer, size_t size, off_t at, struct fuse_file_info *file) {
    return status(pwrite(file->fh, buffer, size, at));
}

static int resize(const char *path, off_t size, struct fuse_file_info *file) {
    int descriptor = file ? dup(file->fh) : openat(AT(path), O_WRONLY);
    int result = status(ftruncate(descriptor, size));
    close(descriptor);
    return result;
}

static int read_link(const char *path, char *buffer, size_t size) {
    memset(buffer, 0, size);
    return readlinkat(AT(path), buffer, size - 1) < 0 ? -errno : 0;
}

static int set_mode(const char *path, mode_t mode, struct fuse_file_info *file) {
    return status(fchmodat(AT(path), mode, 0));
}

static int release(const char *path, struct fuse_file_info *file) { return status(close(file->fh)); }
static int make_directory(const char *path, mode_t mode) { return give_to_caller(path, mkdirat(AT(path), mode)); }
static int make_node(const char *path, mode_t mode, dev_t device) { return give_to_caller(path, mknodat(AT(path), mode, device)); }
static int make_link(const char *target, const char *path) { return give_to_caller(path, symlinkat(target, AT(path))); }
static int remove_directory(const char *path) { return status(unlinkat(AT(path), AT_REMOVEDIR)); }
static int remove_file(const char *path) { return status(unlinkat(AT(path), 0)); }

int main(int count, char **arguments) {
    static const struct fuse_operations operations = {
        .init = start, .getattr = get_attributes, .rename = rename_entry, .readdir = list,
        .open = open_file, .create = create_file, .read = read_file, .write = write_file,
        .truncate = resize, .readlink = read_link, .chmod = set_mode, .release = release,
        .mkdir = make_directory, .mknod = make_node, .symlink = make_link,
        .rmdir = remove_directory, .unlink = remove_file,
    };
    back = open(getenv("BACK"), O_DIRECTORY);
    umask(0);
    return fuse_main(count, arguments, &operations, NULL);
}
