//! The `offcopy` binary. It also runs as `cp`, `mv`, `rm`, `rsync` or `pfutils` through a link.

use std::process::ExitCode;

/// Runs before Rust's runtime, which would put a writable /dev/null in place of a closed stdout.
// SAFETY: the C library calls each entry of this section once. The function takes no arguments and
// makes only system calls, so it needs nothing that the runtime sets up.
#[allow(unsafe_code)]
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = offcopy_cli::keep_stdout_closed;

fn main() -> ExitCode {
    offcopy_cli::allow_upload();
    offcopy_cli::main(std::env::args_os().collect()).into()
}
