# shellcheck shell=bash
need_apt autoconf automake make libtool policycoreutils strace
need_conda coreutils coreutils=9.11
export GNU_BIN=$LAB_CACHE/coreutils/bin
