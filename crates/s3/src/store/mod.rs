//! Buckets as directories and objects as plain files. Nothing here knows HTTP.
//!
//! Invariants:
//! - An object appears by one rename, with its bytes and its record already in place.
//! - What a call has acknowledged is on stable storage, unless flushing is turned off.
//! - Several gateways may write to one root. They share nothing but its files and their locks.
//! - An upload is locked before a key.
//!
//! The modules are listed in layers, and each imports only from its own layer and those above it.

// Plain values.
mod condition;
mod digest;
mod error;
mod format;
mod key;
mod record;
mod settings;

// The operating system.
mod disk;
mod flush;
mod inherit;
mod locks;
mod spelling;
mod user;
mod xattr;

// What a running gateway holds.
mod bucket;
mod claim;
mod counters;
mod cursors;
mod root;
mod upload_state;
mod versity;
mod windows;

// The operations.
mod body;
mod copy;
mod details;
mod listing;
mod lookup;
mod object;
mod publish;
mod put;
mod recovery;
mod removal;
mod staging;
mod upload;

#[cfg(test)]
mod tests;

pub use body::Sink;
pub use condition::Conditions;
pub use digest::{Algorithm, Checksum, Claims, Digester, hex};
pub use disk::{File, errno_text};
pub use error::{Code, Error};
pub use key::{Key, is_bucket_name};
pub use listing::{Page, Query};
pub use locks::lock;
pub use object::Object;
pub use record::{HEADERS, Labels, Map, Summary};
pub use removal::Removal;
pub use root::Store;
pub use settings::Settings;
pub use upload::{Completion, ListedPart, NewUpload};
pub use upload_state::Checksumming;
pub use user::{Acting, User};
