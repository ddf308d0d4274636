//! Branches of PostgreSQL clusters, and clones of databases, that share their source's blocks.
//!
//! A [`Branch`] is an independent, writable copy of a whole cluster, which may be running, a
//! standby or stopped. [`clone_database`] copies one database inside a cluster.
//!
//! ```no_run
//! use offcopy_pg::{Branch, BranchOptions, Task};
//!
//! let task = Task::new();
//! let (source, directory) = ("/var/lib/postgresql/15/main", "/var/lib/postgresql/trial");
//! let (branch, _) = Branch::create(source, directory, &BranchOptions::new(), &task)?;
//! println!("{}", branch.uri());
//! branch.remove(&task)?;
//! # Ok::<(), offcopy_pg::Error>(())
//! ```
//!
//! Connections take nothing from the `PG*` variables or `.pgpass` unless they are asked to:
//!
//! ```no_run
//! use offcopy_pg::{CloneOptions, Connection, Task, clone_database};
//!
//! let connection = Connection::parse("postgresql://ann@localhost")?.with_environment()?;
//! let options = CloneOptions::new().connection(connection);
//! for note in clone_database("shop", "trial", &options, &Task::new())?.notes {
//!     eprintln!("{note}");
//! }
//! # Ok::<(), offcopy_pg::Error>(())
//! ```
//!
//! Make branches as the user who owns the cluster. PostgreSQL does not run as root.

#![deny(missing_docs)]

mod branch;
mod client;
mod clone;
mod cluster;
mod error;
mod files;
mod identity;
mod sharing;
mod sys;
mod task;

pub use branch::{Branch, BranchOptions, State};
pub use client::Connection;
pub use clone::{CloneOptions, clone_database};
pub use error::{Error, ErrorKind};
pub use offcopy_core::{Cancel, Progress, Reflink, Report};
pub use task::{Outcome, Task};

/// For offcopy's command line. Anything here may change in any release.
#[doc(hidden)]
pub mod unstable;
