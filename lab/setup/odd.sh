# shellcheck shell=bash
need_apt acl attr bindfs exfat-fuse exfatprogs ntfs-3g openssh-sftp-server sshfs strace
need_conda rclone rclone
PATH=$PATH:$LAB_CACHE/rclone/bin

# shellcheck disable=SC2046 # The flags are separate words.
need_program quirkfs -Wall $(pkg-config --cflags --libs fuse3)
