# shellcheck shell=bash
# What labkit.network needs. Another area that uses it calls `set_up network`.
need_apt strace ceph-mon ceph-osd ceph-mds ceph-fuse ceph-common qemu-system-x86 busybox-static cpio \
    iproute2 libevent-core-2.1-7 libsqlite3-0 libtirpc3 acl attr rsync xz-utils samba-libs \
    samba-common-bin

[[ $1 != bench ]] || need_pip pfutils
