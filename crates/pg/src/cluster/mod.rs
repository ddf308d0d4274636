//! What can be learnt about a cluster from its files, without a connection.

pub(crate) mod config;
pub(crate) mod control;
mod data_directory;
mod fields;
pub(crate) mod postmaster;
pub(crate) mod programs;
pub(crate) mod roles;
pub(crate) mod wal;

pub(crate) use data_directory::Cluster;
