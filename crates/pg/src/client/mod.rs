//! A blocking PostgreSQL client with libpq's habits, whose every wait can be cancelled.
//!
//! `postgres-protocol` supplies the messages and the authentication. The clients that are built on
//! it read neither the `PG*` variables nor `.pgpass`, and bring an asynchronous runtime.

mod certificates;
mod conninfo;
mod environment;
mod parameters;
mod passfile;
mod session;
mod stream;
mod tls;

pub(crate) use conninfo::percent_encode;
pub use parameters::Connection;
pub(crate) use postgres_protocol::escape::{escape_identifier, escape_literal};
pub(crate) use session::Session;
