# shellcheck shell=bash
# These tests run on request: lab/test zfs -- -m campaign. guest-lab then builds ZFS, once.
set_up network
need_apt postgresql-15 curl
