//! Branches of whole clusters, from their making to their removal.
//!
//! `lifecycle` has the public operations. To make a branch's data, it calls `build`, which takes a
//! copy (`snapshot`), recovers it and cuts it off from its source (`recovery`), and sets up the
//! login that the URI names (`login`). `layout` says which files a branch has, and `record` what it
//! remembers.

mod address;
mod backup;
mod build;
mod catalog;
mod copy;
mod init_script;
mod layout;
mod lifecycle;
mod locate;
mod login;
mod maintenance;
mod options;
mod overlap;
mod prune;
mod record;
mod recovery;
mod reset;
mod server;
mod settings;
mod snapshot;
mod source;
mod space;
mod start;

pub use init_script::InitScript;
pub use lifecycle::{Branch, State};
pub use locate::{locate, parent_for_runs};
pub use options::BranchOptions;
pub use prune::{Leftover, PruneReason, is_run_directory, new_run_directory};
