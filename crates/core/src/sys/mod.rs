//! Every system call and all `unsafe` code of the engine. No decisions are made here.
//!
//! Each call passes through [`call`], which retries `EINTR` and is where tests inject faults.
//! A port to another system replaces this module and nothing else.

mod attributes;
mod cache;
mod calls;
mod data;
#[cfg(feature = "faults")]
pub mod faults;
mod handle;
mod mounts;
mod names;
mod process;
mod scoutfs;
mod seam;
mod stat;
mod usage;

pub use crate::errno::{Errno, errno_name, errno_text};
pub use attributes::*;
pub use cache::*;
pub use calls::*;
pub use data::*;
pub use handle::*;
pub use mounts::*;
pub use names::*;
pub use process::*;
pub use rustix::fs::{CWD, OFlags, RenameFlags};
pub use scoutfs::*;
use seam::{call, call_once, call_sized, libc_result};
pub use stat::*;
pub use usage::*;
