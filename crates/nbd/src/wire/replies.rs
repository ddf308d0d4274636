//! A client's view of the stream of replies, which come in any order and in interleaved chunks.
//!
//! The caller fills [`Replies::space`] and says how far with [`Replies::advance`], so data lands in
//! its final buffer. A read succeeds only if the server has described each byte exactly once.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::fields::{Fields, Malformed, Result, ensure, lenient_text};
use super::transmission::{
    CHUNK_MAGIC, DONE, Descriptor, MOST_DESCRIPTORS, Request, SIMPLE_MAGIC, chunk, command,
};

/// An error that the server has reported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub error: u32,
    pub message: String,
}

/// A request with its whole reply.
#[derive(Debug)]
pub struct Completion {
    pub request: Request,
    pub rejection: Option<Rejection>,
    /// What a successful read has read.
    pub data: Vec<u8>,
    /// What a successful query has found: at least one descriptor, and none that is empty.
    pub descriptors: Vec<Descriptor>,
}

struct Waiting {
    so_far: Completion,
    /// The start and end of each part of a read that has been described.
    described: BTreeMap<usize, usize>,
}

#[derive(Clone, Copy)]
struct Chunk {
    cookie: u64,
    kind: u16,
    last: bool,
}

/// What the next bytes are.
enum Next {
    /// A simple reply, or a chunk's header up to its length.
    Head,
    Length(Chunk),
    /// A whole payload other than data.
    Payload(Chunk),
    /// The offset of this many bytes of data.
    Offset(Chunk, usize),
    Data(Chunk, Range<usize>),
}

pub struct Replies {
    structured: bool,
    context: Option<u32>,
    waiting: HashMap<u64, Waiting>,
    next: Next,
    /// Whatever is not data, and how much of it has come.
    field: Vec<u8>,
    filled: usize,
    spare: Vec<Vec<u8>>,
}

impl Replies {
    const HEAD: usize = 16;
    const UNASKED: Malformed = Malformed("the server answered a request that was not sent");

    /// `context` is the number that the server gave to `base:allocation`.
    pub fn new(structured: bool, context: Option<u32>) -> Self {
        let (waiting, field, spare) = (HashMap::new(), vec![0; Self::HEAD], Vec::new());
        Self { structured, context, waiting, next: Next::Head, field, filled: 0, spare }
    }

    /// Notes a request, whose cookie must differ from that of every unanswered one.
    pub fn expect(&mut self, request: Request) {
        let so_far =
            Completion { request, rejection: None, data: Vec::new(), descriptors: Vec::new() };
        self.waiting.insert(request.cookie, Waiting { so_far, described: BTreeMap::new() });
    }

    pub fn unanswered(&self) -> impl ExactSizeIterator<Item = &Request> {
        self.waiting.values().map(|waiting| &waiting.so_far.request)
    }

    /// Takes back the buffer of a read. The next reply gets it, while it is still in the cache.
    pub fn recycle(&mut self, buffer: Vec<u8>) {
        self.spare.push(buffer);
    }

    /// Where the next bytes from the server belong. It is never empty.
    pub fn space(&mut self) -> &mut [u8] {
        if let Next::Data(chunk, left) = &self.next
            && let Some(waiting) = self.waiting.get_mut(&chunk.cookie)
        {
            return &mut waiting.so_far.data[left.clone()];
        }
        &mut self.field[self.filled..]
    }

    /// Takes the first `len` bytes of [`space`](Self::space). After an error the stream is lost.
    pub fn advance(&mut self, len: usize) -> Result<Option<Completion>> {
        if let Next::Data(chunk, left) = &mut self.next {
            left.start += len;
            let chunk = *chunk;
            return if left.start < left.end { Ok(None) } else { self.end_chunk(chunk) };
        }
        self.filled += len;
        if self.filled < self.field.len() {
            return Ok(None);
        }
        match self.next {
            Next::Length(chunk) => self.take_length(chunk),
            Next::Payload(chunk) => self.take_payload(chunk),
            Next::Offset(chunk, len) => {
                let offset = Fields(&self.field).u64()?;
                self.next = Next::Data(chunk, self.describe(chunk.cookie, offset, len)?);
                Ok(None)
            }
            Next::Head | Next::Data(..) => self.take_head(),
        }
    }

    fn want(&mut self, next: Next, len: usize) -> Result<Option<Completion>> {
        (self.next, self.filled) = (next, 0);
        self.field.resize(len, 0);
        Ok(None)
    }

    fn take_head(&mut self) -> Result<Option<Completion>> {
        let mut fields = Fields(&self.field);
        let (magic, word, cookie) = (fields.u32()?, fields.u32()?, fields.u64()?);
        let known = magic == SIMPLE_MAGIC || magic == CHUNK_MAGIC && self.structured;
        ensure(known, "a reply has the wrong magic number")?;
        let so_far = &mut self.waiting.get_mut(&cookie).ok_or(Self::UNASKED)?.so_far;
        if magic == CHUNK_MAGIC {
            let chunk = Chunk { cookie, kind: word as u16, last: (word >> 16) as u16 & DONE != 0 };
            return self.want(Next::Length(chunk), 4);
        }
        let (request, whole) = (so_far.request, Chunk { cookie, kind: chunk::NONE, last: true });
        if word != 0 {
            so_far.rejection = Some(Rejection { error: word, message: String::new() });
        } else if request.command == command::READ && request.len > 0 {
            ensure(!self.structured, "a read got a simple reply instead of a structured one")?;
            let all = self.describe(cookie, request.offset, request.len as usize)?;
            self.next = Next::Data(whole, all);
            return Ok(None);
        }
        self.end_chunk(whole)
    }

    fn take_length(&mut self, chunk: Chunk) -> Result<Option<Completion>> {
        let len = Fields(&self.field).u32()? as usize;
        let fits = match chunk.kind {
            chunk::NONE if len == 0 && chunk.last => return self.end_chunk(chunk),
            chunk::DATA if len > 8 => return self.want(Next::Offset(chunk, len - 8), 8),
            chunk::HOLE => len == 12,
            chunk::STATUS => len % 8 == 4 && (1..=MOST_DESCRIPTORS).contains(&(len / 8)),
            kind => kind & chunk::ERROR_BIT != 0 && (6..=1 << 17).contains(&len),
        };
        ensure(fits, "a reply has an unknown type or an impossible length")?;
        self.want(Next::Payload(chunk), len)
    }

    fn take_payload(&mut self, chunk: Chunk) -> Result<Option<Completion>> {
        let mut fields = Fields(&self.field);
        if chunk.kind == chunk::HOLE {
            let (offset, len) = (fields.u64()?, fields.u32()?);
            let hole = self.describe(chunk.cookie, offset, len as usize)?;
            self.waiting.get_mut(&chunk.cookie).ok_or(Self::UNASKED)?.so_far.data[hole].fill(0);
            return self.end_chunk(chunk);
        }
        let so_far = &mut self.waiting.get_mut(&chunk.cookie).ok_or(Self::UNASKED)?.so_far;
        if chunk.kind == chunk::STATUS {
            let asked = so_far.request.command == command::BLOCK_STATUS
                && so_far.descriptors.is_empty()
                && Some(fields.u32()?) == self.context;
            ensure(asked, "the server sent a block status that was not asked for")?;
            while !fields.0.is_empty() {
                let (len, state) = (fields.u32()?, fields.u32()?);
                ensure(len > 0, "a block status has an empty extent")?;
                let (hole, zero) = (state & 1 != 0, state & 2 != 0);
                so_far.descriptors.push(Descriptor { len, hole, zero });
            }
        } else {
            let (error, len) = (fields.u32()?, fields.u16()?);
            let message = lenient_text(fields.bytes(len.into())?);
            so_far.rejection.get_or_insert(Rejection { error, message });
        }
        self.end_chunk(chunk)
    }

    /// Notes that a chunk describes part of a read, and returns that part's place in its buffer.
    fn describe(&mut self, cookie: u64, offset: u64, len: usize) -> Result<Range<usize>> {
        let Waiting { so_far, described } = self.waiting.get_mut(&cookie).ok_or(Self::UNASKED)?;
        let (request, asked) = (so_far.request, so_far.request.range());
        let inside = asked.contains(&offset) && len > 0 && len as u64 <= asked.end - offset;
        ensure(request.command == command::READ && inside, "the server sent data from elsewhere")?;
        let start = (offset - asked.start) as usize;
        let before = described.range(..start + len).next_back();
        ensure(before.is_none_or(|(_, end)| *end <= start), "the chunks of a reply overlap")?;
        if described.is_empty() {
            so_far.data = self.spare.pop().unwrap_or_default();
            let more = (request.len as usize).saturating_sub(so_far.data.len());
            so_far.data.try_reserve_exact(more).map_err(|_| Malformed::NO_MEMORY)?;
            so_far.data.resize(request.len as usize, 0);
        }
        described.insert(start, start + len);
        Ok(start..start + len)
    }

    fn end_chunk(&mut self, chunk: Chunk) -> Result<Option<Completion>> {
        self.want(Next::Head, Self::HEAD)?;
        if !chunk.last {
            return Ok(None);
        }
        let Waiting { so_far, described } =
            self.waiting.remove(&chunk.cookie).ok_or(Self::UNASKED)?;
        let whole = match so_far.request.command {
            command::READ => {
                let len: usize = described.iter().map(|(start, end)| end - start).sum();
                len == so_far.request.len as usize
            }
            command::BLOCK_STATUS => !so_far.descriptors.is_empty(),
            _ => true,
        };
        ensure(whole || so_far.rejection.is_some(), "a reply claims success but is incomplete")?;
        Ok(Some(so_far))
    }
}
