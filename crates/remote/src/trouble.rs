//! What can go wrong with the connection itself, as opposed to one entry.

use std::fmt;

/// Its text may hold the peer's own words, and so has to be made harmless before it is shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// No session began.
    Unreachable(String),
    /// The far host has no offcopy that will do, and gets none.
    NoHelper(String),
    /// The far end will not do what it was asked.
    Refused(String),
    Lost,
    /// Nothing has come for so many seconds.
    Silent(u64),
    /// The peer has broken the protocol.
    Violation(&'static str),
    Cancelled,
}

impl Trouble {
    /// Whether another connection may do better.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Lost | Self::Silent(_))
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(why) | Self::NoHelper(why) => f.write_str(why),
            Self::Refused(why) => write!(f, "the far end refuses: {why}"),
            Self::Lost => f.write_str("the connection was lost"),
            Self::Silent(seconds) => write!(f, "nothing has come for {seconds} s"),
            Self::Violation(what) => write!(f, "the other end has sent {what}"),
            Self::Cancelled => f.write_str("the job was stopped"),
        }
    }
}
