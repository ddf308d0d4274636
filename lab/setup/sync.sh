# shellcheck shell=bash
need_apt rsync acl attr time

if [[ $1 == bench ]]; then
    need_apt fpart
    need_conda rclone rclone
    PATH=$PATH:$LAB_CACHE/rclone/bin
fi
