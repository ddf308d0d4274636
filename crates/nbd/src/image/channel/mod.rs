//! One thread's access to an image, whatever holds it.

mod interface;
mod local;
mod pipe;
mod remote;
mod zero_length;

pub use interface::{
    BoxedChannel, Capabilities, Channel, MOST_CONNECTIONS, PendingRead, REGION, REQUEST,
};
pub use local::Local;
pub use pipe::{PipeReader, PipeWriter};
pub use remote::Nbd;
