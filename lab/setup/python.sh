# shellcheck shell=bash
need_apt acl attr dpkg-dev groff-base zsh fish
need_pip 'maturin>=1.9,<2' tqdm
set_up remote
# OFFCOPY_WHEEL names a wheel to use instead of a fresh build.
if [[ -z ${OFFCOPY_WHEEL:-} ]]; then
    wheels=${CARGO_TARGET_DIR:-$REPO/target}/lab-wheels
    rm -rf "$wheels"
    (cd "$REPO" && packaging/notices && maturin build --release --compatibility linux --out "$wheels")
    OFFCOPY_WHEEL=$(echo "$wheels"/*.whl)
fi
export OFFCOPY_WHEEL
# Beside the lab's environment, whose `offcopy` command must stay the binary.
need_pip --upgrade --no-deps --target "${CARGO_TARGET_DIR:-$REPO/target}/lab-site" "$OFFCOPY_WHEEL"
PYTHONPATH=$PYTHONPATH:${CARGO_TARGET_DIR:-$REPO/target}/lab-site
