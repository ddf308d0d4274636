//! Multipart uploads that are written once.
//!
//! An upload is a directory that holds `data` (the future object), a log and spill files. A part is
//! written at the offset that it is expected to have, so Complete is usually a rename. Each request
//! may arrive at another gateway.
//!
//! Invariants:
//! - A part's bytes are flushed before the log names them, and the log before the client is told.
//! - Bytes that the log names, or that a writer has reserved, are never written over. So an upload
//!   is whole at every moment, in the middle of a Complete too.
//! - The log is added to, and ranges are reserved, only under the upload's lock and after reading
//!   what other gateways have added.
//! - Nothing writes to `data` once it may become the object. This gateway's writers are stopped.
//!   Another gateway's cannot be, so while there are any the object is built in a new file.

mod cleanup;
mod complete;
mod create;
mod handle;
mod listing;
mod part;
mod relocate;

pub use complete::{Completion, ListedPart};
pub use create::NewUpload;
