# shellcheck shell=bash
# Open MPI, Ceph and offcopy-mpi, unless OFFCOPY_MPI names a binary.
need_apt openmpi-bin libopenmpi-dev libclang-dev rsync
set_up network
set_up remote
[[ $1 == bench ]] || set_up odd

if [[ -z ${OFFCOPY_MPI:-} ]]; then
    # Tests time nothing, so they take the build that `cargo test` has already paid for.
    mpi_profile=dev mpi_folder=debug
    [[ $1 != bench ]] || mpi_profile=release mpi_folder=release
    cargo build --profile "$mpi_profile" --locked -p offcopy-mpi --manifest-path "$REPO/Cargo.toml"
    OFFCOPY_MPI=${CARGO_TARGET_DIR:-$REPO/target}/$mpi_folder/offcopy-mpi
fi
OFFCOPY_MPI=$(realpath "$OFFCOPY_MPI")
export OFFCOPY_MPI
