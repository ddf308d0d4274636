//! The engine of offcopy: copies, moves and removals that take the cheapest safe way for every
//! range, and overlap the waiting that is left.
//!
//! A [`Job`] runs an operation and returns a [`Report`]. It adapts its concurrency to the storage,
//! goes on after one entry fails, and prints nothing.
//!
//! ```
//! use offcopy_core::{CopyOptions, Job, RemoveOptions};
//!
//! # let scratch = tempfile::tempdir()?;
//! # let (photos, backup) = (scratch.path().join("photos"), scratch.path().join("backup"));
//! # std::fs::create_dir(&photos)?;
//! # std::fs::write(photos.join("cat.jpg"), "meow")?;
//! let report = Job::new().copy(&photos, &backup, &CopyOptions::archive()).into_result()?;
//! assert_eq!((report.progress.files, report.progress.bytes.total()), (1, 4));
//!
//! Job::new().remove(&photos, &RemoveOptions::new().recursive(true)).into_result()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Policy`] decides about single entries, a listener sees each [`Event`], and a [`Cancel`]
//! ends a job early.
//!
//! What these pages do not show serves offcopy's own commands, and may change in any release.

#![deny(missing_docs)]

#[cfg(not(target_os = "linux"))]
compile_error!("offcopy runs on Linux only; a port replaces the `sys` module");

// The layers, lowest first. Imports point down only; docs/architecture.md describes each.
mod cancel;
mod difference;
mod entry;
mod errno;
mod error;
mod feature;
mod filter;
mod itemized;
mod listing;
mod lock;
mod metadata;
mod names;
mod options;
mod policy;
mod report;
mod times;
mod xattrs;

mod sys;

mod storage;

mod dir;

mod run;

mod range;

mod engine;

mod file;

mod tree;

mod coordinator;

mod end;

mod ops;

mod job;

#[doc(hidden)]
pub mod unstable;

pub use cancel::Cancel;
pub use difference::{Aspect, Change, Difference};
pub use dir::ExtraMounts;
pub use entry::Entry;
pub use error::{Cause, Error, Operation};
pub use feature::Notice;
pub use file::{Keep, Preserve};
pub use filter::{Filter, Selection};
pub use itemized::{Action, Differences, Itemized, Skip};
pub use job::Job;
pub use metadata::{Identity, Kind, Metadata, Timestamp};
pub use ops::{Answer, Finding, ProbeOptions, ProbeReport, Storage};
pub use ops::{CompareOptions, CompareReport, Lock, SourceTree, SyncOptions, SyncReport};
pub use ops::{ConcatOptions, CopyOptions, Follow, Method, MoveOptions, OpenFile, RemoveOptions};
pub use options::{AttributeOptions, Chmod, IdMap, LinkOptions, TransferRules};
pub use policy::{Conflict, Event, OnError, Policy, Resolution, Verdict};
pub use range::{Reflink, Sparse};
pub use report::{Bytes, Progress, Report, Stop};
