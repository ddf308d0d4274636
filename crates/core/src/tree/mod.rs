//! The walk over one tree or a pair of them, and its scheduler. It knows nothing of copying.
//!
//! A walk starts on the caller's thread, depth first and in order. Once there is enough work, or
//! the storage proves slow, what is left goes to a pool of threads.
//!
//! Invariants:
//! - A directory is visited before its contents and left after them, and no thread waits for that.
//! - Nothing recurses, so depth costs memory and never stack.

pub(crate) mod node;
pub(crate) mod pool;
mod portable;
pub(crate) mod queue;
pub(crate) mod serial;
mod visitor;
mod walk;

pub(crate) use portable::{AnyVisitor, Erased, Portable, decode, encode};
pub(crate) use visitor::{Leave, Listed, Visit, Visitor};
pub(crate) use walk::walk;
