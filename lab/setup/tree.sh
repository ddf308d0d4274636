# shellcheck shell=bash
need_apt rsync acl attr libcap2-bin squashfs-tools strace time

if [[ $1 == bench ]]; then
    need_conda rclone rclone
    need_pip pfutils
    peers=$LAB_CACHE/peers
    PATH=$PATH:$peers/bin:$LAB_CACHE/rclone/bin
    # cpz and rmz use features of nightly Rust.
    [[ -x $peers/bin/rmz ]] || RUSTC_BOOTSTRAP=1 cargo install --root "$peers" cpz rmz
    [[ -x $peers/bin/xcp ]] || cargo install --root "$peers" xcp
    # rcp takes five minutes to build, so it is built only with LAB_RCP=1.
    [[ -x $peers/bin/rrm || -z ${LAB_RCP:-} ]] ||
        RUSTFLAGS='--cfg tokio_unstable' cargo install --root "$peers" rcp-tools-rcp rcp-tools-rrm
fi
