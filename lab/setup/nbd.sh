# shellcheck shell=bash
need_apt nbdkit libnbd-bin qemu-utils openssl strace time
