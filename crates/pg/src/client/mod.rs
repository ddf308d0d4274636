//! A blocking PostgreSQL client that finds its parameters as libpq does, and whose every wait can be cancelled.
//!
//! `postgres-protocol` supplies the messages and the authentication. The clients that are built on
//! it read neither the `PG*` variables nor `.pgpass`, and bring an asynchronous runtime.

mod certificates;
mod conninfo;
mod environment;
mod parameters;
mod passfile;
mod service;
mod session;
mod stream;
mod tls;

pub(crate) use conninfo::{encode_name, encode_query_value};
pub use parameters::Connection;
pub(crate) use postgres_protocol::escape::{escape_identifier, escape_literal};
pub use session::NOT_ADMITTED;
pub(crate) use session::{Session, UNKNOWN_DATABASE};
