//! A small S3 client: settings, credentials, requests and their retries. It knows nothing of trees.

mod config;
mod credentials;
pub(crate) mod documents;
mod request;
mod retry;
mod service;
mod transport;
mod turns;

pub use config::Settings;
pub(crate) use request::{Body, Client, Fill, Request, Response, header, number};
pub(crate) use retry::Retry;
pub(crate) use service::Service;
