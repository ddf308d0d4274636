# shellcheck shell=bash
need_apt openssh-server openssh-client iproute2 rsync acl attr time
if ! cmp -s "$REPO/lab/laglink.c" "$LAB_CACHE/laglink.c"; then
    cc -O2 -pthread "$REPO/lab/laglink.c" -o "$LAB_CACHE/bin/laglink"
    cp "$REPO/lab/laglink.c" "$LAB_CACHE/laglink.c"
fi
