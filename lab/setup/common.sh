# shellcheck shell=bash
# Sourced by lab/test, lab/bench and .ci/run: where the lab keeps things, and how it installs them.

REPO=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
export LAB_CACHE=${LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/offcopy-lab}
export PATH=$LAB_CACHE/venv/bin:$PATH:/usr/sbin:/sbin
export PYTHONPATH=$REPO/lab PYTHONDONTWRITEBYTECODE=1

die() { echo "lab: $*" >&2; exit 1; }

# need_apt PACKAGE...
need_apt() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    [[ -n ${apt_is_fresh:-} ]] || apt-get update -qq
    apt_is_fresh=1
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

# Where this system takes its own packages from.
debian_mirror() {
    # shellcheck disable=SC2016 # The variable is apt's.
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p
}

# need_pip REQUIREMENT...: into the lab's own virtual environment.
need_pip() {
    if [[ ! -x $LAB_CACHE/venv/bin/pip ]]; then
        python3 -c 'import ensurepip' 2>/dev/null || need_apt python3-venv
        python3 -m venv "$LAB_CACHE/venv"
        hash -r # Or the shell keeps running the system's python3.
    fi
    "$LAB_CACHE/venv/bin/pip" install --quiet --disable-pip-version-check "$@"
}

# need_conda NAME PACKAGE...: from conda-forge, into $LAB_CACHE/NAME.
need_conda() {
    local prefix=$LAB_CACHE/$1
    shift
    [[ ! -d $prefix/bin ]] || return 0
    command -v micromamba >/dev/null || die "install micromamba, which is needed for: $*"
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "$@"
}

# need_program NAME [FLAG...]: compiles lab/NAME.c, unless that very source has been.
need_program() {
    local name=$1
    shift
    ! cmp -s "$REPO/lab/$name.c" "$LAB_CACHE/$name.c" || return 0
    cc -O2 "$REPO/lab/$name.c" -o "$LAB_CACHE/bin/$name" "$@"
    cp "$REPO/lab/$name.c" "$LAB_CACHE/$name.c"
}

# What every area needs: filesystems, the delayed filesystem, and the binary unless OFFCOPY names one.
prepare() {
    ((EUID == 0)) || die "mounting filesystems takes root"
    need_apt gcc pkg-config fuse3 libfuse3-dev xfsprogs btrfs-progs e2fsprogs
    need_pip 'pytest==8.*'
    mkdir -p "$LAB_CACHE/bin"
    # shellcheck disable=SC2046 # The flags are separate words.
    need_program lagfs $(pkg-config --cflags --libs fuse3)
    if [[ -z ${OFFCOPY:-} ]]; then
        cargo build --release --locked --manifest-path "$REPO/Cargo.toml"
        OFFCOPY=${CARGO_TARGET_DIR:-$REPO/target}/release/offcopy
    fi
    OFFCOPY=$(realpath "$OFFCOPY")
    export OFFCOPY PATH=${OFFCOPY%/*}:$LAB_CACHE/bin:$PATH
}

# set_up AREA [bench]: sources lab/setup/AREA.sh, which installs peers too if told "bench".
set_up() {
    [[ -f $REPO/lab/setup/$1.sh ]] || die "there is no area '$1'"
    # shellcheck source=/dev/null
    source "$REPO/lab/setup/$1.sh" "${2:-test}"
}
