# shellcheck shell=bash
need_apt acl attr bindfs exfat-fuse exfatprogs ntfs-3g openssh-sftp-server sshfs strace
need_conda rclone rclone
PATH=$PATH:$LAB_CACHE/rclone/bin

if ! cmp -s "$REPO/lab/quirkfs.c" "$LAB_CACHE/quirkfs.c"; then
    # shellcheck disable=SC2046 # The flags are separate words.
    cc -O2 -Wall "$REPO/lab/quirkfs.c" -o "$LAB_CACHE/bin/quirkfs" $(pkg-config --cflags --libs fuse3)
    cp "$REPO/lab/quirkfs.c" "$LAB_CACHE/quirkfs.c"
fi
