//! The bytes of one object: up, down, or from another object.

mod copy;
mod data;
mod download;
mod multipart;
mod reader;
mod record;
mod upload;

pub(crate) use data::Data;
pub(crate) use download::Opened;
pub(crate) use record::abort_abandoned;
pub(crate) use upload::Upload;
