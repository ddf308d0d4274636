# shellcheck shell=bash
set_up pg
