//! A sync between two hosts. docs/protocol.md describes what they say to each other.
//!
//! The rules of the sync always run beside the destination, and the other host offers its source.
//! So a push and a pull are one thing, with the roles swapped. Neither host trusts the other.
//!
//! This API serves offcopy's own commands, and may change in any release.

mod chunks;
mod far;
mod link;
mod names;
mod near;
mod offer;
mod operands;
mod receive;
mod source;
mod ssh;
#[cfg(test)]
mod tests;
mod trouble;
mod wire;

pub use far::{Aliases, Session, accept};
pub use names::{Names, Table};
pub use near::{Connect, Connection, Synced};
pub use operands::{Operands, Tree};
pub use receive::{Pin, Receiving};
pub use ssh::{Host, Ssh};
pub use trouble::Trouble;
pub use wire::{Order, Task, VERSION};
