//! Who may do what: access keys, their rights, and the file that they are read from.

mod file;
mod keys;
mod rights;

pub use file::read_keys;
pub use keys::{AccessKey, Caller, Keyring, check_pair};
pub use rights::{Right, Rights};
