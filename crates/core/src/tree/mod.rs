//! The walk over one tree or a pair of them, and its scheduler. It knows nothing of copying.
//!
//! A walk starts on the caller's thread, depth first and in order. Once there is enough work, or
//! the storage proves slow, what is left goes to a pool of threads. Other processes can take part
//! through `stealing`, which is all that they see of the scheduler.
//!
//! Invariants:
//! - A directory is visited before its contents and left after them, and no thread waits for that.
//! - Nothing recurses, so depth costs memory and never stack.

mod node;
mod pool;
mod portable;
mod queue;
mod serial;
mod stealing;
mod uncached;
mod visitor;
mod walk;
mod walker;

pub use node::Origin;
pub use portable::AnyVisitor;
pub(crate) use portable::{Erased, Portable, decode, encode};
pub use stealing::{Backlog, Balancer, Outcome, SharedWalk, Unit, walk_in_order, walk_shared};
pub(crate) use visitor::{Leave, Listed, Visit, Visitor};
pub(crate) use walk::walk;
