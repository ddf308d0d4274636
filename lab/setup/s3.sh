# shellcheck shell=bash
cc -O2 -Wall -shared -fPIC "$REPO/lab/tests/s3/scoutfs.c" -o "$LAB_CACHE/scoutfs.so"
