//! Errors as messages.

use std::io;

use offcopy_core::Error;
use offcopy_core::unstable::sys;

use crate::quote::{harmless, quoted};

/// An error in plain words, with its paths quoted.
pub fn describe(error: &Error) -> String {
    let to = error.destination().map(|path| format!(" to {}", quoted(path))).unwrap_or_default();
    let detail = error.detail().map(|text| format!(" ({})", harmless(text))).unwrap_or_default();
    let (verb, path) = (error.operation().verb(), quoted(error.path()));
    format!("cannot {verb} {path}{to}: {}{detail}", harmless(error.cause().to_string()))
}

/// An I/O error without the number that Rust appends.
pub fn describe_io(error: &io::Error) -> String {
    error.raw_os_error().map_or_else(|| error.to_string(), sys::errno_text)
}
