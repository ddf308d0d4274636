# shellcheck shell=bash
need_apt rsync
