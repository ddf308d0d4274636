# shellcheck shell=bash
cc -O2 -Wall -shared -fPIC "$REPO/lab/tests/s3/scoutfs.c" -o "$LAB_CACHE/scoutfs.so"
need_apt acl chromium ntfs-3g openssl s3cmd strace
need_pip 'awscli==1.*' 'boto3==1.*'
need_conda s3-clients rclone s5cmd
PATH=$PATH:$LAB_CACHE/s3-clients/bin
set_up network

if [[ $1 == bench ]]; then
    PATH=$PATH:$LAB_CACHE/peers/bin
    if [[ ! -x $LAB_CACHE/peers/bin/versitygw ]]; then
        command -v go >/dev/null || { need_conda go go-nocgo && PATH=$PATH:$LAB_CACHE/go/bin; }
        GOBIN=$LAB_CACHE/peers/bin go install github.com/versity/versitygw/cmd/versitygw@v1.8.0
    fi
fi
