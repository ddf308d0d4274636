//! Tests of whole operations, on a store in a scratch directory.

mod edges;
mod every_step;
mod fixture;
mod models;
mod odd_storage;
mod paging;
mod two_gateways;
