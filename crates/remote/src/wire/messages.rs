//! What the two hosts say to each other.

use std::ffi::OsString;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::values::{Attributes, Failure, Outcome, Stat, Told};
use crate::chunks::Hash;
use crate::names::Table;
use crate::operands::Operands;

/// The newest version of the protocol, and the oldest that this release speaks.
pub const VERSION: u32 = 1;
/// The line with which the far end begins, before any frame.
pub const GREETING: &str = "offcopy-stdio";

/// The most data in one reply.
pub const LONGEST_READ: u64 = 1 << 20;
/// A file of at most this size is sent whole, or hashed whole.
pub const SMALL_FILE: u64 = 256 << 10;
/// The most names or ranges in one request, and the most extents in one reply.
pub const MOST_ITEMS: usize = 1024;
/// The most chunks that one request may ask for, going by their average size.
pub const MOST_CHUNKS: u64 = 4096;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Message {
    /// Says only that the sender is there.
    Alive,
    /// The versions that the sender speaks and its optional features, of which there are none yet.
    /// The far end's `session` lets further channels [join](Self::Join). After `timeout` seconds of
    /// silence, the sender gives up.
    Hello {
        versions: (u32, u32),
        features: Vec<String>,
        session: u128,
        timeout: u32,
    },
    /// In place of `Hello`: this channel is a further one of a session.
    Join(u128),
    /// A part of an encoded [`Order`], and whether more follow.
    Order(ByteBuf, bool),
    /// The far end will not carry out the order.
    Refusal(String),
    /// It will.
    Accepted,
    Request(u64, Request),
    /// The answer to the request with this number, and whether more of it follows.
    Reply(u64, Result<Reply, Failure>, bool),
    /// The directory with this number is finished.
    Leave(u64),
    /// An event of the sync at the far end.
    Told(Told),
    /// The end of that sync.
    Done(Outcome),
    /// What a probe has found, as the JSON that `offcopy probe` prints.
    Probed(Result<String, Failure>),
    /// Ends each frame of data on a further channel, with the sender's number for that.
    Mark(u32),
    /// The answer to a `Mark`.
    Seen(u32),
}

/// What the near end asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub task: Task,
    /// The command's options, as JSON.
    pub options: String,
    /// The contents of the files of rules that the options name, in their order.
    pub lists: Vec<ByteBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Task {
    /// Offer these sources.
    Offer(Operands),
    /// Sync these, which the near end offers, to this destination.
    Receive(Operands, OsString),
    /// Probe this path.
    Probe(OsString),
}

/// An entry of a directory that has been entered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Name {
    pub dir: u64,
    pub name: ByteBuf,
}

/// A regular file in the state in which it was opened. It may only have grown since.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pinned {
    pub at: Name,
    pub stat: Stat,
}

/// What the destination's host asks of the source's.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Enter and list a directory, or the top, which has this number from now on.
    Enter(u64, Option<Name>),
    /// Send these small files of a directory.
    Files(u64, Vec<ByteBuf>),
    Open(Name),
    /// Say where a file has data, from this offset on.
    Map(Pinned, u64),
    Read(Pinned, Vec<Range<u64>>),
    /// Cut a range into chunks of this average size.
    Chunks(Pinned, Range<u64>, u32),
    /// Remove a source, if it is still in this state.
    Consume(Pinned),
    /// Look for a marker that is in the directory at `path`; `rest` leads on to the destination.
    Overlap {
        marker: ByteBuf,
        path: OsString,
        rest: OsString,
    },
    /// Enter and list small directories below this one, the nearest first, until the listings have
    /// about `bytes`. They get the `numbers` in the order in which they are sent.
    Scout {
        dir: u64,
        numbers: Range<u64>,
        bytes: u64,
    },
}

/// Bytes, with a hash from when they were read.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Data {
    bytes: ByteBuf,
    check: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// The first answer to `Enter`. For the top, `only` names the one file in it if that is the
    /// source.
    Entered {
        attributes: Attributes,
        is_whole: bool,
        only: Option<ByteBuf>,
    },
    /// The further answers: encoded [`Entry`]s one after another, and the names of their owners.
    Entries(ByteBuf, Vec<(Table, u32, String)>),
    /// `None` for a file that has to be opened by itself.
    Files(Vec<Option<(Stat, Data)>>),
    /// A small file comes with the hash of all its bytes.
    Opened(Stat, Option<Hash>),
    /// The extents of data, and how far the map goes.
    Map(Vec<Range<u64>>, u64),
    /// The ranges one after another, and whether the file has grown.
    Read(Data, bool),
    /// The hole before each chunk, its length and its hash; and whether the file has grown.
    Chunks(Vec<(u64, u32, Hash)>, bool),
    Done,
    /// An answer to `Scout`, of which the last is `Done`.
    Scouted(Name, Box<Scouted>),
}

/// A directory with all its entries.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Scouted {
    pub attributes: Attributes,
    pub is_whole: bool,
    pub page: ByteBuf,
    pub owners: Vec<(Table, u32, String)>,
}

/// One name in a directory.
pub type Entry<'a> = (&'a serde_bytes::Bytes, Result<Attributes, Failure>);

impl Data {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { check: twox_hash::XxHash3_64::oneshot(&bytes), bytes: bytes.into() }
    }

    /// The bytes, if there are `len` of them and they are what was read.
    pub fn checked(self, len: u64) -> Option<Vec<u8>> {
        let is_right = self.bytes.len() as u64 == len
            && twox_hash::XxHash3_64::oneshot(&self.bytes) == self.check;
        is_right.then(|| self.bytes.into_vec())
    }
}

impl Message {
    /// Whether it carries data, and so may take any channel and be overtaken.
    pub fn is_bulk(&self) -> bool {
        matches!(self, Self::Reply(_, Ok(Reply::Files(_) | Reply::Read(..)), _))
    }

    /// Whether the peer's work goes on without it.
    pub fn can_wait(&self) -> bool {
        matches!(self, Self::Leave(_) | Self::Told(_))
    }
}
