//! The commands' part in reaching another host, at both ends. `offcopy-remote` has the protocol.

pub mod reach;
mod root;
pub mod serve;
pub mod terms;
pub mod transfer;
