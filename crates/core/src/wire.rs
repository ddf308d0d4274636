//! Values as bytes, for messages between the ranks of a [team](crate::team).
//!
//! Nothing in this form is stored, and ranks prove at the start that they run the same version.
//! So bytes that make no sense are a bug, and reading them panics.

use std::ffi::{CString, OsString};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::time::Duration;

use crate::error::{Cause, Error, Operation};
use crate::metadata::{Identity, Kind, Metadata, Timestamp};
use crate::report::{Bytes, Progress, Report, Stop};

/// A value that can be sent to another rank.
pub trait Wire: Sized {
    /// Appends the value.
    fn put(&self, out: &mut Vec<u8>);

    /// Takes a value from the front of `bytes`.
    fn take(bytes: &mut &[u8]) -> Self;

    /// Appends several values. Bytes do that faster.
    fn put_all(values: &[Self], out: &mut Vec<u8>) {
        values.iter().for_each(|value| value.put(out));
    }

    /// Takes several values.
    fn take_all(count: usize, bytes: &mut &[u8]) -> Vec<Self> {
        (0..count).map(|_| Self::take(bytes)).collect()
    }
}

pub(crate) fn encode(value: &impl Wire) -> Vec<u8> {
    let mut out = Vec::new();
    value.put(&mut out);
    out
}

pub(crate) fn decode<T: Wire>(mut bytes: &[u8]) -> T {
    T::take(&mut bytes)
}

/// Implements [`Wire`] for a struct or an enum, given all its fields or variants.
macro_rules! wire {
    (struct $name:ident { $($field:ident),* $(,)? }) => {
        impl $crate::wire::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $($crate::wire::Wire::put(&self.$field, out);)*
            }

            fn take(bytes: &mut &[u8]) -> Self {
                Self { $($field: $crate::wire::Wire::take(bytes)),* }
            }
        }
    };
    (enum $name:ident { $($tag:literal $variant:ident $(($($field:ident),*))?),* $(,)? }) => {
        impl $crate::wire::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                match self {
                    $(Self::$variant $(($($field),*))? => {
                        out.push($tag);
                        $($($crate::wire::Wire::put($field, out);)*)?
                    })*
                }
            }

            fn take(bytes: &mut &[u8]) -> Self {
                match <u8 as $crate::wire::Wire>::take(bytes) {
                    $($tag => {
                        $($(let $field = $crate::wire::Wire::take(bytes);)*)?
                        Self::$variant $(($($field),*))?
                    })*
                    tag => panic!("a message holds {} number {tag}", stringify!($name)),
                }
            }
        }
    };
}
pub(crate) use wire;

impl Wire for u8 {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self);
    }

    fn take(bytes: &mut &[u8]) -> Self {
        *bytes.split_off_first().expect("a message ends early")
    }

    fn put_all(values: &[Self], out: &mut Vec<u8>) {
        out.extend_from_slice(values);
    }

    fn take_all(count: usize, bytes: &mut &[u8]) -> Vec<Self> {
        bytes.split_off(..count).expect("a message ends early").to_vec()
    }
}

/// Seven bits to a byte, lowest first, because most numbers are small.
impl Wire for u64 {
    fn put(&self, out: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    fn take(bytes: &mut &[u8]) -> Self {
        let (mut value, mut shift) = (0, 0);
        loop {
            let byte = u8::take(bytes);
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return value;
            }
            shift += 7;
        }
    }
}

/// Implements [`Wire`] for types that convert to and from another that has it.
macro_rules! wire_as {
    ($($name:ty => $other:ty: $to:expr, $from:expr;)*) => {$(
        impl Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                let convert: fn(&Self) -> $other = $to;
                convert(self).put(out);
            }

            fn take(bytes: &mut &[u8]) -> Self {
                let convert: fn($other) -> Self = $from;
                convert(Wire::take(bytes))
            }
        }
    )*};
}

wire_as! {
    bool => u8: |value| (*value).into(), |byte| byte != 0;
    u32 => u64: |value| (*value).into(), |number| number as u32;
    i32 => u64: |value| *value as u64, |number| number as i32;
    i64 => u64: |value| *value as u64, |number| number as i64;
    usize => u64: |value| *value as u64, |number| number as usize;
    Duration => u64: |value| value.as_micros() as u64, Duration::from_micros;
    CString => Vec<u8>: |text| text.as_bytes().into(), |bytes| CString::new(bytes).expect("a name");
    String => Vec<u8>: |text| text.as_bytes().into(), |bytes| String::from_utf8(bytes).expect("text");
    OsString => Vec<u8>: |text| text.as_bytes().into(), OsString::from_vec;
    PathBuf => OsString: |path| path.into(), PathBuf::from;
    Operation => usize: |operation| *operation as usize, |index| Operation::ALL[index];
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.len().put(out);
        T::put_all(self, out);
    }

    fn take(bytes: &mut &[u8]) -> Self {
        T::take_all(usize::take(bytes), bytes)
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn take(bytes: &mut &[u8]) -> Self {
        bool::take(bytes).then(|| T::take(bytes))
    }
}

impl<T: Wire> Wire for Range<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.start.put(out);
        self.end.put(out);
    }

    fn take(bytes: &mut &[u8]) -> Self {
        T::take(bytes)..T::take(bytes)
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(bytes: &mut &[u8]) -> Self {
        (A::take(bytes), B::take(bytes))
    }
}

impl<T: Wire> Wire for Box<T> {
    fn put(&self, out: &mut Vec<u8>) {
        T::put(self, out);
    }

    fn take(bytes: &mut &[u8]) -> Self {
        Box::new(T::take(bytes))
    }
}

impl Wire for () {
    fn put(&self, _: &mut Vec<u8>) {}

    fn take(_: &mut &[u8]) -> Self {}
}

wire!(enum Kind { 0 File, 1 Directory, 2 Symlink, 3 Fifo, 4 Socket, 5 CharDevice, 6 BlockDevice });
wire!(enum Stop { 0 Cancelled, 1 Full, 2 Policy });
wire!(struct Timestamp { seconds, nanos });
wire!(struct Identity { device, inode });
wire!(struct Metadata {
    kind, identity, mode, uid, gid, links, size, allocated, rdev, accessed, modified, changed,
});
wire!(struct Bytes { skipped, shared, offloaded, streamed, on_server });
wire!(struct Progress { files, directories, bytes, entries_left, bytes_left, total_known, elapsed });
wire!(struct Report { progress, errors, error_count, stopped, workers, mounts });

/// The causes that hold no data.
const PLAIN_CAUSES: &[Cause] = &[
    Cause::SameFile,
    Cause::IntoItself,
    Cause::InsideDestination,
    Cause::Cycle,
    Cause::NotRecursive,
    Cause::DirectoryOverFile,
    Cause::FileOverDirectory,
    Cause::DanglingLink,
    Cause::RelativeLink,
    Cause::Changed,
    Cause::Root,
    Cause::Dot,
    Cause::OtherFilesystem,
    Cause::Stopped,
    Cause::Mismatch,
];

/// A cause that is neither an errno nor plain arrives as a refusal with the same words.
impl Wire for Cause {
    fn put(&self, out: &mut Vec<u8>) {
        match (self, PLAIN_CAUSES.iter().position(|plain| plain == self)) {
            (Cause::Os(errno), _) => (0u8, *errno).put(out),
            (_, Some(index)) => (1u8, index).put(out),
            (_, None) => (2u8, self.to_string()).put(out),
        }
    }

    fn take(bytes: &mut &[u8]) -> Self {
        match u8::take(bytes) {
            0 => Cause::Os(Wire::take(bytes)),
            1 => PLAIN_CAUSES[usize::take(bytes)].clone(),
            _ => Cause::Refused(Wire::take(bytes)),
        }
    }
}

impl Wire for Error {
    fn put(&self, out: &mut Vec<u8>) {
        (self.operation(), (PathBuf::from(self.path()), self.cause().clone())).put(out);
        (self.destination().map(PathBuf::from), self.detail().map(String::from)).put(out);
    }

    fn take(bytes: &mut &[u8]) -> Self {
        let (operation, (path, cause)): (_, (PathBuf, _)) = Wire::take(bytes);
        let (destination, detail): (Option<PathBuf>, Option<String>) = Wire::take(bytes);
        let error = Error::new(operation, path, cause);
        let error = destination.into_iter().fold(error, Error::with_destination);
        detail.into_iter().fold(error, Error::with_detail)
    }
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

    #[test]
    fn errors_keep_their_operation_cause_and_bytes() {
        let path = OsString::from_vec(b"a/\xff\n".into());
        let others = [Cause::Os(libc::EACCES), Cause::Refused("no".into())];
        for cause in PLAIN_CAUSES.iter().chain(&others) {
            for &operation in Operation::ALL {
                let error = Error::new(operation, &path, cause.clone());
                let error = error.with_destination("b").with_detail("why");
                assert_eq!(decode::<Error>(&encode(&error)), error);
            }
        }
    }
}
