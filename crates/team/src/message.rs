//! Everything that one rank can say to another.

use std::ffi::CString;
use std::ops::Range;
use std::sync::Arc;

use offcopy_core::unstable::peers::{Dir, Engine, OpenDir, Outcome, Unit};
use offcopy_core::unstable::sys;
use serde::{Deserialize, Serialize};

use crate::address::{Address, DirPath};
use crate::mirrors::{SentKind, SentProgress, SentStop};
use crate::registry::Request;
use crate::shared_file::SharedFile;

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// Part of a broadcast or a gather. Ranks compare versions with it, so it must stay first.
    Collective(Vec<u8>),
    /// About the walk that has this number.
    Walk(u64, WalkMessage),
    /// For the registry, with the id to reply to.
    Request(u64, Request),
    /// The reply to the request with this id.
    Reply(u64, Vec<u8>),
    Progress(SentProgress),
    /// Something for the leader to show.
    Output(Vec<u8>),
}

#[derive(Serialize, Deserialize)]
pub enum WalkMessage {
    /// What the sender would steal, until it says otherwise or is sent some work.
    Demand(Demand),
    /// A stolen unit of work, with the sender's id for it.
    Unit(u64, SentUnit),
    /// The thief has finished the unit with this id.
    Finished(u64, Outcome),
    /// The thief cannot reach the unit with this id, and has not touched it.
    Refused(u64),
    /// A request to copy stolen bytes. The reply lists the ranges that were not copied.
    Range(u64, SharedFile, Range<u64>),
    /// A request to the leader for its device and inode numbers of an entry, or with `true` of the
    /// entry's target.
    Identify(u64, Address, bool),
    Stop(SentStop),
    /// After a stop, tells the leader that this rank changes nothing more.
    Halted,
    /// From the leader: the walk is over.
    End,
}

/// What a rank would like to steal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Demand {
    Nothing,
    /// Its workers are about to run out of entries.
    Names,
    /// It is idle, so its network link is free for ranges too.
    Anything,
}

/// A [`Unit`] with paths in place of its directories.
#[derive(Serialize, Deserialize)]
pub enum SentUnit {
    Operands(Range<usize>),
    Names {
        dirs: Vec<DirPath>,
        description: Vec<u8>,
        queue_limit: usize,
        names: Vec<(CString, Option<SentKind>)>,
    },
}

impl SentUnit {
    pub fn of(unit: Unit<Arc<Dir>>) -> Self {
        match unit {
            Unit::Operands(range) => Self::Operands(range),
            Unit::Names { dirs, description, queue_limit, names } => Self::Names {
                dirs: dirs.iter().map(|dir| DirPath::of(dir)).collect(),
                description,
                queue_limit,
                names: names.into_iter().map(|(name, kind)| (name, kind.map(SentKind))).collect(),
            },
        }
    }

    /// Opens the unit's directories on this host.
    pub fn open(self, engine: &Engine<'_>) -> sys::Result<Unit<OpenDir>> {
        Ok(match self {
            Self::Operands(range) => Unit::Operands(range),
            Self::Names { dirs, description, queue_limit, names } => Unit::Names {
                dirs: dirs.iter().map(|path| path.open(engine)).collect::<sys::Result<_>>()?,
                description,
                queue_limit,
                names: names.into_iter().map(|(name, kind)| (name, kind.map(|it| it.0))).collect(),
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::encode;

    #[test]
    fn the_exchange_of_versions_looks_as_it_does_in_every_release() {
        assert_eq!(encode(&Message::Collective(encode(&vec!["0.1"]))), b"\x00\x05\x01\x030.1");
        assert_eq!(encode(&Message::Collective(encode(&false))), b"\x00\x01\x00");
    }
}
