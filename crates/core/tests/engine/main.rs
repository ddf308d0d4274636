//! Copying, moving and removing, with faults injected under the engine's system calls.

mod attributes;
mod bytes;
mod every_step;
mod moving;
mod removing;
mod scheduling;
mod shapes;
#[path = "../support/mod.rs"]
mod support;
mod syncing;
