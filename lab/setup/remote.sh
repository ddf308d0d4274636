# shellcheck shell=bash
need_apt openssh-server openssh-client iproute2 rsync acl attr time
need_program laglink -pthread
