//! Values as bytes, for messages between ranks.
//!
//! Nothing in this form is stored, and ranks prove at the start that they run the same version.
//! So bytes that make no sense are a bug, and reading them panics.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A value that can be sent to another rank. Send a path as an `OsString`, because serde refuses a
/// `PathBuf` that is not UTF-8.
pub trait Payload: Serialize + DeserializeOwned {}

impl<T: Serialize + DeserializeOwned> Payload for T {}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a message is plain data")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    postcard::from_bytes(bytes).expect("a message comes from the same version")
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn values_arrive_as_they_were_sent(value: (Vec<(u64, i64)>, (Option<Vec<u8>>, String))) {
            assert_eq!(decode::<(Vec<_>, (Option<Vec<_>>, String))>(&encode(&value)), value);
        }
    }
}
