//! A small S3 client: settings, credentials, requests and their retries. It knows nothing of trees.

mod config;
mod credentials;
pub(crate) mod documents;
mod request;
mod retry;
mod semaphore;
mod service;
mod transport;

pub use config::Settings;
pub(crate) use request::{Body, Client, Fill, Request, Response, header, number};
pub(crate) use retry::Retry;
pub(crate) use service::Service;
