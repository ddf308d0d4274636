# shellcheck shell=bash
need_apt rsync rsnapshot acl attr time
set_up remote
