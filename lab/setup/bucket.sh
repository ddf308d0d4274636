# shellcheck shell=bash
need_apt faketime iproute2 openssl rsync time
need_pip 'awscli==1.*'
need_conda s3-clients rclone s5cmd
need_conda s3-servers minio-server seaweedfs
need_program laglink -pthread
PATH=$PATH:$LAB_CACHE/s3-clients/bin:$LAB_CACHE/s3-servers/bin
