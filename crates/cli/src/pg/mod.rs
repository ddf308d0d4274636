//! `offcopy pg`: branches of PostgreSQL clusters, and clones of databases.

mod branch;
mod child;
mod clone;
mod commands;
mod flags;
mod list;
mod output;
mod remove;
mod run;
mod secrets;
mod users;

pub use commands::{define, run};
