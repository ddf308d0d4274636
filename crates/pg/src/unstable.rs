use std::path::{Path, PathBuf};

pub use crate::branch::{
    InitScript, Leftover, PruneReason, is_run_directory, locate as data_directory,
    new_run_directory, parent_for_runs,
};
use crate::client::Connection;
pub use crate::client::NOT_ADMITTED;
use crate::error::Error;
pub use crate::sys::Account;

/// The failure of a file operation. `verb` is the words after "cannot".
pub fn io_error(verb: &str, path: &Path, error: &std::io::Error) -> Error {
    Error::io(verb, path, error)
}

/// The Unix socket that a connection tries first, and the role that it names.
pub fn socket_and_user(connection: &Connection) -> (Option<PathBuf>, Option<&str>) {
    (connection.socket(), connection.get("user"))
}
