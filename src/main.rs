//! The `offcopy` binary. It also runs as `cp`, `mv`, `rm` or `pfutils` through a link.

use std::process::ExitCode;

fn main() -> ExitCode {
    offcopy_cli::main(std::env::args_os().collect()).into()
}
