/* quirkfs: a FUSE view of a directory, with the habits of filesystems that the lab cannot run.
 *
 *   cc -O2 quirkfs.c -o quirkfs $(pkg-config --cflags --libs fuse3)
 *   ./quirkfs MOUNTPOINT -s -o backing=DIR,quirks=NAME[+NAME...]
 *
 * QUIRKS below lists them. What a quirk has to remember is kept on the backing file, in extended
 * attributes that begin with "trusted.quirkfs.". The kernel caches no names or attributes.
 */
#define FUSE_USE_VERSION 31
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <err.h>
#include <errno.h>
#include <fuse.h>
#include <linux/limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#define QUIRKS(X)                                                                                 \
    X(made_up_inodes)      /* sshfs, s3fs: a number lasts until the kernel forgets the inode */   \
    X(repeated_inodes)     /* all files have one number, as across Btrfs subvolumes */            \
    X(no_rename_flags)     /* NFS, Lustre, CephFS: EINVAL */                                      \
    X(no_rename)           /* Mountpoint for S3: ENOSYS */                                        \
    X(no_directory_rename) /* gcsfuse on a flat bucket: EMFILE */                                 \
    X(no_hard_links)       /* object mounts: EPERM */                                             \
    X(no_symlinks)         /* Mountpoint: EPERM */                                                \
    X(few_links)           /* EMLINK past three names */                                          \
    X(no_metadata)         /* Mountpoint: EPERM for owners and modes, and no xattrs */            \
    X(no_times)            /* Mountpoint: a time that is set is not stored */                     \
    X(coarse_times)        /* FAT: steps of two seconds, from 1980 to 2107 */                     \
    X(needs_truncate)      /* Mountpoint: EPERM for opening a file to write without O_TRUNC */    \
    X(in_order)            /* Mountpoint: EINVAL for a write out of order or after fsync */       \
    X(no_seek)             /* gvfs on FTP or WebDAV: ESPIPE on a file that is open to write */    \
    X(tape)                /* DMF, HPSS: EAGAIN for a read with O_NONBLOCK */                     \
    X(lost_unlink)         /* NFS sends a request again, which then fails: ENOENT */              \
    X(lost_rmdir)          /* ENOENT */                                                           \
    X(lost_rename)         /* ENOENT */                                                           \
    X(lost_link)           /* EEXIST, for symbolic links too */                                   \
    X(lost_mkdir)          /* EEXIST */                                                           \
    X(lustre)              /* each inode lists its layout and identity as xattrs */               \
    X(nfs4_acl)            /* system.nfs4_acl, which follows the mode until it is set */          \
    X(zfs_acl)             /* system.nfs4_acl_xdr, which is listed only once it is set */         \
    X(selinux)             /* each inode has a label, which cannot be removed */                  \
    X(hides_dot_files)     /* Samba: user.cifs.dosattrib, which a rename does not change */
#define AS_FIELD(name) bool name;
static struct { QUIRKS(AS_FIELD) } quirk;
static struct options { char *backing, *quirks; } options;

#define STORED "trusted.quirkfs."
#define LUSTRE_NAMES "lustre.lov", "trusted.lov", "trusted.lma", "trusted.link", "trusted.som"
#define DOS_ATTRIBUTES "user.cifs.dosattrib"
static const uint32_t DOS_HIDDEN = 2, DOS_NORMAL = 0x80;
/* By descriptor: fsync has completed the upload. */
static bool uploaded[1 << 20];

static const char *inside(const char *path) { return path[1] ? path + 1 : "."; }
static int result(long value) { return value < 0 ? -errno : value; }
static int unless_lost(bool lost, int error, long value) {
    return value < 0 ? -errno : lost ? -error : 0;
}
static bool same(const char *one, const char *other) { return !strcmp(one, other); }
/* libfuse renames a file that is removed while open. That is no request of the program's. */
static bool is_libfuses(const char *path) { return strstr(path, "/.fuse_hidden"); }
static bool writes(struct fuse_file_info *file) { return file->flags & O_ACCMODE; }

static const char *stored(const char *name) {
    static _Thread_local char whole[sizeof STORED + XATTR_NAME_MAX];
    snprintf(whole, sizeof whole, STORED "%s", name);
    return whole;
}

static void *quirk_init(struct fuse_conn_info *conn, struct fuse_config *config) {
    config->use_ino = !quirk.made_up_inodes;
    config->attr_timeout = config->entry_timeout = 0;
    conn->want &= ~FUSE_CAP_READDIRPLUS;
    if (chdir(options.backing)) fuse_exit(fuse_get_context()->fuse);
    umask(0);
    return NULL;
}

/* Names. */

static int quirk_getattr(const char *path, struct stat *own, struct fuse_file_info *file) {
    if (lstat(inside(path), own)) return -errno;
    if (quirk.repeated_inodes && !S_ISDIR(own->st_mode)) own->st_ino = 1 << 30;
    return 0;
}

static int quirk_readdir(const char *path, void *buffer, fuse_fill_dir_t fill, off_t offset,
                         struct fuse_file_info *file, enum fuse_readdir_flags flags) {
    DIR *directory = opendir(inside(path));
    if (!directory) return -errno;
    for (struct dirent *entry; (entry = readdir(directory));) {
        struct stat own = { .st_ino = entry->d_ino, .st_mode = DTTOIF(entry->d_type) };
        if (quirk.repeated_inodes && entry->d_type != DT_DIR) own.st_ino = 1 << 30;
        fill(buffer, entry->d_name, &own, 0, 0);
    }
    return closedir(directory);
}

static int made(const char *path, int value) {
    if (value >= 0 && quirk.hides_dot_files && strrchr(path, '/')[1] == '.')
        lsetxattr(inside(path), stored(DOS_ATTRIBUTES), &DOS_HIDDEN, sizeof DOS_HIDDEN, 0);
    return value;
}

static int quirk_mkdir(const char *path, mode_t mode) {
    if (quirk.no_metadata) mode = 0755;
    return unless_lost(quirk.lost_mkdir, EEXIST, made(path, mkdir(inside(path), mode)));
}
static int quirk_rmdir(const char *path) {
    return unless_lost(quirk.lost_rmdir, ENOENT, rmdir(inside(path)));
}
static int quirk_unlink(const char *path) {
    return unless_lost(quirk.lost_unlink, ENOENT, unlink(inside(path)));
}
static int quirk_symlink(const char *target, const char *path) {
    if (quirk.no_symlinks) return -EPERM;
    return unless_lost(quirk.lost_link, EEXIST, symlink(target, inside(path)));
}
static int quirk_readlink(const char *path, char *target, size_t size) {
    memset(target, 0, size);
    return readlink(inside(path), target, size - 1) < 0 ? -errno : 0;
}

static int quirk_link(const char *from, const char *to) {
    struct stat own;
    if (quirk.no_hard_links) return -EPERM;
    if (quirk.few_links && !lstat(inside(from), &own) && own.st_nlink >= 3) return -EMLINK;
    return unless_lost(quirk.lost_link, EEXIST, link(inside(from), inside(to)));
}

static int quirk_rename(const char *from, const char *to, unsigned flags) {
    struct stat own;
    if (is_libfuses(to)) return result(rename(inside(from), inside(to)));
    if (quirk.no_rename) return -ENOSYS;
    if (quirk.no_rename_flags && flags) return -EINVAL;
    if (quirk.no_directory_rename && !lstat(inside(from), &own) && S_ISDIR(own.st_mode))
        return -EMFILE;
    return unless_lost(quirk.lost_rename, ENOENT,
                       renameat2(AT_FDCWD, inside(from), AT_FDCWD, inside(to), flags));
}

/* Attributes. */

static int quirk_chmod(const char *path, mode_t mode, struct fuse_file_info *file) {
    if (quirk.no_metadata) return -EPERM;
    /* RFC 8881, 6.4.1.1, lets a server make the list anew from the mode. */
    lremovexattr(inside(path), stored("system.nfs4_acl"));
    lremovexattr(inside(path), stored("system.nfs4_acl_xdr"));
    return result(chmod(inside(path), mode));
}
static int quirk_chown(const char *path, uid_t user, gid_t group, struct fuse_file_info *file) {
    return quirk.no_metadata ? -EPERM : result(lchown(inside(path), user, group));
}

static int quirk_utimens(const char *path, const struct timespec asked[2],
                         struct fuse_file_info *file) {
    const time_t year_1980 = 315532800, end_of_2107 = 4354819198;
    struct timespec times[2] = { asked[0], asked[1] };
    if (quirk.no_times) return 0;
    for (struct timespec *time = times; quirk.coarse_times && time < times + 2; time++) {
        if (time->tv_nsec == UTIME_NOW || time->tv_nsec == UTIME_OMIT) continue;
        if (time->tv_sec < year_1980) time->tv_sec = year_1980;
        if (time->tv_sec > end_of_2107) time->tv_sec = end_of_2107;
        *time = (struct timespec){ time->tv_sec & ~1, 0 };
    }
    return result(utimensat(AT_FDCWD, inside(path), times, AT_SYMLINK_NOFOLLOW));
}

static int quirk_statfs(const char *path, struct statvfs *found) {
    return result(statvfs(".", found));
}

/* Data. */

static int opened(struct fuse_file_info *file, int fd) {
    if (fd < 0) return -errno;
    file->fh = fd;
    file->direct_io = quirk.tape || quirk.in_order;
    file->nonseekable = quirk.no_seek && writes(file);
    uploaded[fd] = false;
    return 0;
}
static int quirk_create(const char *path, mode_t mode, struct fuse_file_info *file) {
    if (quirk.no_metadata) mode = 0644;
    return opened(file, made(path, open(inside(path), file->flags, mode)));
}
static int quirk_open(const char *path, struct fuse_file_info *file) {
    if (quirk.needs_truncate && writes(file) && !(file->flags & O_TRUNC)) return -EPERM;
    return opened(file, open(inside(path), file->flags));
}

static int quirk_truncate(const char *path, off_t size, struct fuse_file_info *file) {
    struct stat own;
    if (lstat(inside(path), &own)) return -errno;
    if (quirk.in_order && size != own.st_size) return -EPERM;
    return result(truncate(inside(path), size));
}

static int quirk_read(const char *path, char *data, size_t size, off_t offset,
                      struct fuse_file_info *file) {
    if (quirk.tape && file->flags & O_NONBLOCK) return -EAGAIN;
    return result(pread(file->fh, data, size, offset));
}
static int quirk_write(const char *path, const char *data, size_t size, off_t offset,
                       struct fuse_file_info *file) {
    if (quirk.in_order && (uploaded[file->fh] || offset != lseek(file->fh, 0, SEEK_END)))
        return -EINVAL;
    return result(pwrite(file->fh, data, size, offset));
}
static int quirk_fsync(const char *path, int only_data, struct fuse_file_info *file) {
    uploaded[file->fh] = true;
    return 0;
}
static int quirk_release(const char *path, struct fuse_file_info *file) { return close(file->fh); }

/* Extended attributes. */

static bool is_lustres(const char *name) {
    for (const char **own = (const char *[]){ LUSTRE_NAMES, NULL }; quirk.lustre && *own; own++)
        if (same(name, *own)) return true;
    return false;
}

static bool is_imitated(const char *name) {
    return is_lustres(name) || (quirk.nfs4_acl && same(name, "system.nfs4_acl")) ||
           (quirk.zfs_acl && same(name, "system.nfs4_acl_xdr")) ||
           (quirk.selinux && same(name, "security.selinux")) ||
           (quirk.hides_dot_files && same(name, DOS_ATTRIBUTES));
}

static bool is_refused(const char *name) {
    if (is_imitated(name)) return false;
    if (quirk.no_metadata) return true;
    return (quirk.nfs4_acl || quirk.zfs_acl) && !strncmp(name, "system.", 7);
}

static int answer(char *to, size_t room, const void *value, size_t size) {
    if (room && size > room) return -ERANGE;
    if (room) memcpy(to, value, size);
    return size;
}

/* The three ALLOW entries that say what a mode says (RFC 8881, 6.2.1), with Linux's masks. */
static int answer_with_mode(char *to, size_t room, mode_t mode) {
    const char *whom[] = { "OWNER@", "GROUP@", "EVERYONE@" };
    uint32_t list[32] = { htonl(3) }, *end = list + 1;
    for (int class = 0; class < 3; class++) {
        int bits = mode >> (6 - 3 * class), length = strlen(whom[class]);
        uint32_t write = S_ISDIR(mode) ? 0x46 : 6, always = class ? 0x120080 : 0x160180;
        end[2] = htonl(always | (bits & 4 ? 1 : 0) | (bits & 2 ? write : 0) | (bits & 1 ? 0x20 : 0));
        end[3] = htonl(length);
        memcpy(end + 4, whom[class], length);
        end += 4 + (length + 3) / 4;
    }
    return answer(to, room, list, 4 * (end - list));
}

static int quirk_getxattr(const char *path, const char *name, char *value, size_t room) {
    static const char label[] = "system_u:object_r:default_t:s0";
    struct stat own;
    if (is_refused(name)) return -EOPNOTSUPP;
    if (!is_imitated(name)) return result(lgetxattr(inside(path), name, value, room));
    if (lstat(inside(path), &own)) return -errno;
    int size = result(lgetxattr(inside(path), stored(name), value, room));
    /* For Lustre's, a stored value marks one that was removed. */
    if (is_lustres(name))
        return size == -ENODATA ? answer(value, room, &own.st_ino, sizeof own.st_ino) : -ENODATA;
    if (size != -ENODATA) return size;
    if (same(name, "system.nfs4_acl")) return answer_with_mode(value, room, own.st_mode);
    if (same(name, "security.selinux")) return answer(value, room, label, sizeof label);
    if (same(name, DOS_ATTRIBUTES)) return answer(value, room, &DOS_NORMAL, sizeof DOS_NORMAL);
    return size;
}

static int quirk_setxattr(const char *path, const char *name, const char *value, size_t size,
                          int flags) {
    if (is_refused(name)) return -EOPNOTSUPP;
    /* Lustre accepts its own for the sake of tar, and ignores them on a file that has a layout. */
    if (is_lustres(name)) return 0;
    if (is_imitated(name)) return result(lsetxattr(inside(path), stored(name), value, size, 0));
    return result(lsetxattr(inside(path), name, value, size, flags));
}

static int quirk_removexattr(const char *path, const char *name) {
    if (is_refused(name)) return -EOPNOTSUPP;
    if (is_lustres(name)) return result(lsetxattr(inside(path), stored(name), "", 0, 0));
    if (is_imitated(name)) return same(name, "security.selinux") ? -EACCES : -EINVAL;
    return result(lremovexattr(inside(path), name));
}

static int quirk_listxattr(const char *path, char *to, size_t room) {
    const char *imitated[] = { LUSTRE_NAMES, "system.nfs4_acl", "system.nfs4_acl_xdr",
                               "security.selinux", NULL };
    char own[XATTR_LIST_MAX], list[XATTR_LIST_MAX + 256], *end = list;
    if (quirk.no_metadata) return -EOPNOTSUPP;
    ssize_t size = llistxattr(inside(path), own, sizeof own);
    if (size < 0) return -errno;
    for (char *name = own; name < own + size; name += strlen(name) + 1)
        if (strncmp(name, STORED, strlen(STORED)) && !is_imitated(name)) end = stpcpy(end, name) + 1;
    for (const char **name = imitated; *name; name++)
        if (is_imitated(*name) && quirk_getxattr(path, *name, NULL, 0) >= 0)
            end = stpcpy(end, *name) + 1;
    return answer(to, room, list, end - list);
}

#define CALL(name) .name = quirk_##name
static const struct fuse_operations operations = {
    CALL(init),    CALL(getattr),  CALL(readdir),  CALL(mkdir),       CALL(rmdir),
    CALL(unlink),  CALL(symlink),  CALL(readlink), CALL(link),        CALL(rename),
    CALL(chmod),   CALL(chown),    CALL(utimens),  CALL(statfs),      CALL(create),
    CALL(open),    CALL(truncate), CALL(read),     CALL(write),       CALL(fsync),
    CALL(release), CALL(getxattr), CALL(setxattr), CALL(removexattr), CALL(listxattr),
};

static void turn_on(const char *name) {
#define AS_TEST(field) if (same(name, #field)) { quirk.field = true; return; }
    QUIRKS(AS_TEST)
    errx(2, "there is no quirk '%s'", name);
}

int main(int argc, char **argv) {
    struct fuse_args arguments = FUSE_ARGS_INIT(argc, argv);
    const struct fuse_opt known[] = { { "backing=%s", offsetof(struct options, backing) },
                                      { "quirks=%s", offsetof(struct options, quirks) },
                                      FUSE_OPT_END };
    if (fuse_opt_parse(&arguments, &options, known, NULL) || !options.backing || !options.quirks)
        errx(2, "usage: quirkfs MOUNTPOINT -s -o backing=DIR,quirks=NAME[+NAME...]");
    for (char *name; (name = strsep(&options.quirks, "+"));) turn_on(name);
    return fuse_main(arguments.argc, arguments.argv, &operations, NULL);
}
