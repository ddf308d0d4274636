//! Why a step failed, before a caller adds which step it was and on what.

use std::io;
use std::path::Path;

use offcopy_core::{Cause, Error, Operation};
use rustix::io::Errno;

use crate::wire::Malformed;
use crate::wire::replies::Rejection;
use crate::wire::transmission::error;

/// The errors of the protocol, each with its meaning on this host.
const ON_THE_WIRE: [(u32, Errno); 8] = [
    (error::PERM, Errno::PERM),
    (error::IO, Errno::IO),
    (error::NOMEM, Errno::NOMEM),
    (error::INVAL, Errno::INVAL),
    (error::NOSPC, Errno::NOSPC),
    (error::OVERFLOW, Errno::OVERFLOW),
    (error::NOTSUP, Errno::NOTSUP),
    (error::SHUTDOWN, Errno::SHUTDOWN),
];

#[derive(Clone, Debug)]
pub struct Fault {
    pub cause: Cause,
    pub detail: Option<String>,
}

pub type Result<T> = std::result::Result<T, Fault>;

impl Fault {
    pub fn new(errno: Errno, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..errno.into() }
    }

    pub fn is(&self, errno: Errno) -> bool {
        self.cause == Cause::Os(errno.raw_os_error())
    }

    pub fn on(self, operation: Operation, path: &Path) -> Error {
        let error = Error::new(operation, path, self.cause);
        self.detail.into_iter().fold(error, Error::with_detail)
    }

    /// What a server tells its client when storage fails like this.
    pub fn wire_error(&self) -> u32 {
        match Errno::from_raw_os_error(self.cause.errno()) {
            Errno::NOSPC | Errno::DQUOT | Errno::FBIG => error::NOSPC,
            Errno::PERM | Errno::ROFS | Errno::ACCESS => error::PERM,
            Errno::NOMEM => error::NOMEM,
            Errno::SHUTDOWN => error::SHUTDOWN,
            _ => error::IO,
        }
    }
}

impl From<Cause> for Fault {
    fn from(cause: Cause) -> Self {
        Self { cause, detail: None }
    }
}

impl From<Errno> for Fault {
    fn from(errno: Errno) -> Self {
        Cause::Os(errno.raw_os_error()).into()
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Errno::from_io_error(&error)
            .map_or_else(|| Self::new(Errno::IO, error.to_string()), Self::from)
    }
}

impl From<Malformed> for Fault {
    fn from(malformed: Malformed) -> Self {
        let errno = if malformed == Malformed::NO_MEMORY { Errno::NOMEM } else { Errno::PROTO };
        Self::new(errno, malformed.0)
    }
}

impl From<Rejection> for Fault {
    fn from(Rejection { error, message }: Rejection) -> Self {
        let known = ON_THE_WIRE.iter().find(|(number, _)| *number == error);
        let errno = known.map_or(Errno::INVAL, |(_, errno)| *errno);
        match message.trim() {
            "" => Self::new(errno, "reported by the server"),
            text => Self::new(errno, format!("the server says: {text}")),
        }
    }
}

/// Turns the failure of a step into the engine's error.
pub trait During<T> {
    fn during(self, operation: Operation, path: &Path) -> std::result::Result<T, Error>;
}

impl<T, E: Into<Fault>> During<T> for std::result::Result<T, E> {
    fn during(self, operation: Operation, path: &Path) -> std::result::Result<T, Error> {
        self.map_err(|error| error.into().on(operation, path))
    }
}
