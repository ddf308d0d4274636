# shellcheck shell=bash
# PostgreSQL 15 from Debian, 18 from conda-forge, and for benchmarks Debian's 18, which can clone.
#
# PG_VERSIONS chooses the servers that are tested: 15 is Debian's, 18-debian is the one that can
# clone, and any other number is conda-forge's. Every test runs on the first of PG_FILESYSTEMS, and
# those that depend on the storage on all of them.

# Servers do not run as root, so they cannot be kept in root's home like the rest of the lab.
export PG_SERVERS=${PG_SERVERS:-/var/cache/offcopy-lab}
export PG_VERSIONS=${PG_VERSIONS:-15 18}
export PG_FILESYSTEMS=${PG_FILESYSTEMS:-xfs ext4}

# Unpacks PostgreSQL 18 and its libraries from Debian's testing suite, without installing anything.
unpack_debian_18() {
    local root=$PG_SERVERS/postgresql-18-debian work package program libraries
    [[ ! -e $root/bin ]] || return 0
    need_apt patchelf debian-archive-keyring
    work=$(mktemp -d)
    mkdir -p "$work/lists/partial" "$work/archives/partial" "$root"
    touch "$work/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
        "$(debian_mirror) testing main" >"$work/sources.list"
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
        -o "Dir::State::Lists=$work/lists" -o "Dir::State::Status=$work/status"
        -o "Dir::Cache=$work" -o APT::Sandbox::User=root)
    "${apt[@]}" update
    "${apt[@]}" install -y --download-only --no-install-recommends postgresql-18
    for package in "$work"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
    rm -r "$work"
    libraries=$root/usr/lib/$(uname -m)-linux-gnu
    for program in "$root"/usr/lib/postgresql/18/bin/*; do
        patchelf --set-interpreter "$libraries"/ld-linux*.so.? "$program"
        patchelf --force-rpath --set-rpath "$libraries" "$program"
    done
    ln -s usr/lib/postgresql/18/bin "$root/bin"
}

need_apt postgresql-15 openssl
if [[ $1 != bench ]]; then
    need_apt sudo bindfs iproute2 strace
    # Other users cannot reach the lab's Python, so the suite that tries the fixture has Debian's.
    need_apt python3-pytest python3-pytest-xdist python3-sqlalchemy python3-psycopg2
    set_up python
fi
mkdir -p "$PG_SERVERS"
[[ $1 != bench ]] || unpack_debian_18
for version in $PG_VERSIONS; do
    case $version in
    15) ln -sfn /usr/lib/postgresql/15 "$PG_SERVERS/postgresql-15" ;;
    18-debian) unpack_debian_18 ;;
    *) LAB_CACHE=$PG_SERVERS need_conda "postgresql-$version" "postgresql=$version" ;;
    esac
done
