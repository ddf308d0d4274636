//! Requests, and the replies that a server makes. `replies.rs` parses those for a client.

use std::ops::Range;

use super::fields::{Fields, LONGEST_STRING, Message, Result, ensure};

const REQUEST_MAGIC: u32 = 0x2560_9513;
pub(super) const SIMPLE_MAGIC: u32 = 0x6744_6698;
pub(super) const CHUNK_MAGIC: u32 = 0x668e_33ef;
/// The flag on the last chunk of a structured reply.
pub(super) const DONE: u16 = 1;

/// The most descriptors in one reply to [`command::BLOCK_STATUS`].
pub const MOST_DESCRIPTORS: usize = 1 << 20;

pub mod command {
    pub const READ: u16 = 0;
    pub const WRITE: u16 = 1;
    pub const DISCONNECT: u16 = 2;
    pub const FLUSH: u16 = 3;
    pub const TRIM: u16 = 4;
    pub const CACHE: u16 = 5;
    pub const WRITE_ZEROES: u16 = 6;
    pub const BLOCK_STATUS: u16 = 7;
}

/// The flags of a request.
pub mod flag {
    pub const FUA: u16 = 1 << 0;
    pub const NO_HOLE: u16 = 1 << 1;
    pub const ONE_EXTENT: u16 = 1 << 3;
    pub const FAST_ZERO: u16 = 1 << 4;
}

/// Errors on the wire, which are not the host's numbers on every architecture.
pub mod error {
    pub const PERM: u32 = 1;
    pub const IO: u32 = 5;
    pub const NOMEM: u32 = 12;
    pub const INVAL: u32 = 22;
    pub const NOSPC: u32 = 28;
    pub const OVERFLOW: u32 = 75;
    pub const NOTSUP: u32 = 95;
    pub const SHUTDOWN: u32 = 108;
}

/// The types of the chunks of a structured reply.
pub(super) mod chunk {
    pub const NONE: u16 = 0;
    pub const DATA: u16 = 1;
    pub const HOLE: u16 = 2;
    pub const STATUS: u16 = 5;
    pub const ERROR_BIT: u16 = 1 << 15;
    pub const ERROR: u16 = ERROR_BIT + 1;
}

/// One extent of `base:allocation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    pub len: u32,
    /// It has no storage, which says nothing about what it reads as.
    pub hole: bool,
    /// It reads as zeros.
    pub zero: bool,
}

/// A request's header. The payload of a write follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub flags: u16,
    pub command: u16,
    pub cookie: u64,
    pub offset: u64,
    pub len: u32,
}

impl Request {
    pub fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    /// The bytes concerned. An end past 2^64 is cut, and so lies outside every export.
    pub fn range(&self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.len.into())
    }

    pub fn encode(&self) -> Vec<u8> {
        let head = Message(Vec::with_capacity(28)).u32(REQUEST_MAGIC).u16(self.flags);
        head.u16(self.command).u64(self.cookie).u64(self.offset).u32(self.len).0
    }

    pub fn decode(bytes: &[u8; 28]) -> Result<Self> {
        let mut fields = Fields(bytes);
        ensure(fields.u32()? == REQUEST_MAGIC, "a request has the wrong magic number")?;
        let (flags, command, cookie) = (fields.u16()?, fields.u16()?, fields.u64()?);
        Ok(Self { flags, command, cookie, offset: fields.u64()?, len: fields.u32()? })
    }

    /// A simple reply: success if `error` is 0. The data of a successful read follows it.
    pub fn simple_reply(&self, error: u32) -> Vec<u8> {
        Message(Vec::with_capacity(16)).u32(SIMPLE_MAGIC).u32(error).u64(self.cookie).0
    }

    fn chunk(&self, last: bool, kind: u16, len: usize) -> Message {
        let head = Message(Vec::with_capacity(28)).u32(CHUNK_MAGIC);
        head.u16(if last { DONE } else { 0 }).u16(kind).u64(self.cookie).u32(len as u32)
    }

    /// A structured reply that says only that the request is done.
    pub fn empty_chunk(&self) -> Vec<u8> {
        self.chunk(true, chunk::NONE, 0).0
    }

    /// What precedes `len` bytes of data from `offset` in a structured reply.
    pub fn data_chunk(&self, offset: u64, len: usize, last: bool) -> Vec<u8> {
        self.chunk(last, chunk::DATA, 8 + len).u64(offset).0
    }

    pub fn status_chunk(&self, context: u32, descriptors: &[Descriptor]) -> Vec<u8> {
        let head = self.chunk(true, chunk::STATUS, 4 + 8 * descriptors.len()).u32(context);
        let add = |message: Message, next: &Descriptor| {
            message.u32(next.len).u32(u32::from(next.hole) | u32::from(next.zero) << 1)
        };
        descriptors.iter().fold(head, add).0
    }

    pub fn error_chunk(&self, error: u32, message: &str) -> Vec<u8> {
        let message = &message[..message.floor_char_boundary(LONGEST_STRING)];
        let head = self.chunk(true, chunk::ERROR, 6 + message.len()).u32(error);
        head.u16(message.len() as u16).bytes(message.as_bytes()).0
    }
}
