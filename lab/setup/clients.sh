# shellcheck shell=bash
set_up network
peers=$LAB_CACHE/peers
PATH=$PATH:$peers/bin
[[ -x $peers/bin/xcp ]] || cargo install --root "$peers" xcp
