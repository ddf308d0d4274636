//! Formats other than raw, through `qemu-img` and a private `qemu-nbd`. Both are always told the
//! format.

mod create;
mod info;
mod process;
mod server;
mod spec;

pub use create::{Compression, create};
pub use info::Info;
pub use server::Qemu;
pub use spec::Spec;
