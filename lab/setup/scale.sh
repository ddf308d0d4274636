# shellcheck shell=bash
need_apt hyperfine time
