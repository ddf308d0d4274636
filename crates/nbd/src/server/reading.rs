//! Answering reads, piece by piece. Without TLS, large pieces go from the page cache through a pipe
//! to the socket, and are never copied here. A read error shows while the pipe is filled, which is
//! before the reply has claimed success.

use std::ops::Range;
use std::os::fd::OwnedFd;

use offcopy_core::Operation;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::pipe::{self, PipeFlags, SpliceFlags};

use super::handler::{Handler, PIECE, Sending};
use crate::disk::{Buffer, Disk, pieces};
use crate::fault::Result;
use crate::wire::transmission::Request;

/// Below this, copying costs less than the further system calls.
const SPLICE_FROM: usize = 32 << 10;

/// What one thread keeps between requests.
#[derive(Default)]
pub struct Buffers {
    pub data: Buffer,
    /// The ends for reading and writing, or `Some(None)` once splicing has failed.
    pipe: Option<Option<(OwnedFd, OwnedFd)>>,
}

impl Buffers {
    /// Moves `range` into the pipe and returns the end to take it from. After any failure plain
    /// reading takes over, and finds out whether anything is wrong.
    fn fill_pipe(&mut self, disk: &Disk, range: &Range<u64>) -> Option<&OwnedFd> {
        let open = || {
            let (out, into) = pipe::pipe_with(PipeFlags::CLOEXEC).ok()?;
            // A piece that is not aligned touches one page more.
            pipe::fcntl_setpipe_size(&into, 2 * PIECE as usize).ok().map(|_| (out, into))
        };
        let ends = self.pipe.get_or_insert_with(open);
        let mut at = range.start;
        while at < range.end {
            let (into, left) = (&ends.as_ref()?.1, (range.end - at) as usize);
            let moved = pipe::splice(disk, Some(&mut at), into, None, left, SpliceFlags::NONBLOCK);
            if matches!(moved, Ok(0) | Err(_)) {
                *ends = None;
            }
        }
        ends.as_ref().map(|(out, _)| out)
    }
}

pub fn answer(handler: &Handler<'_>, request: &Request, buffers: &mut Buffers) -> Result<()> {
    let (disk, range) = (&handler.image.disk, request.range());
    if range.is_empty() {
        return handler.reply(request, Ok(()));
    }
    let mut sending = None;
    for piece in pieces(range.clone(), PIECE) {
        let len = (piece.end - piece.start) as usize;
        let head = match handler.negotiated.structured {
            true => request.data_chunk(piece.start, len, piece.end == range.end),
            false if piece.start == range.start => request.simple_reply(0),
            false => Vec::new(),
        };
        let splices = len >= SPLICE_FROM && !handler.stream.is_encrypted();
        if splices && let Some(pipe) = handler.timed(0, || buffers.fill_pipe(disk, &piece)) {
            sending = Some(sending.map_or_else(|| handler.begin_reply(), Ok)?);
            handler.stream.write_all(&head, &[], handler.deadline)?;
            empty_pipe(handler, pipe, len)?;
            continue;
        }
        let data = buffers.data.first(len)?;
        match handler.timed(len, || disk.read(data, piece.start)) {
            Ok(()) => {
                sending = Some(sending.map_or_else(|| handler.begin_reply(), Ok)?);
                handler.stream.write_all(&head, data, handler.deadline)?;
            }
            Err(fault) => {
                let refusal = handler.failed(Operation::Read, fault);
                if head.is_empty() {
                    // A simple reply that has begun can only be taken back by hanging up.
                    return Err(Errno::CONNRESET.into());
                }
                sending.into_iter().for_each(Sending::end);
                return handler.reply(request, Err(refusal));
            }
        }
    }
    sending.into_iter().for_each(Sending::end);
    Ok(())
}

fn empty_pipe(handler: &Handler<'_>, pipe: &OwnedFd, mut left: usize) -> Result<()> {
    while left > 0 {
        match pipe::splice(pipe, None, handler.stream, None, left, SpliceFlags::NONBLOCK) {
            Ok(0) | Err(Errno::PIPE) => return Err(Errno::CONNRESET.into()),
            Ok(len) => left -= len,
            Err(Errno::AGAIN | Errno::INTR) => {
                handler.deadline.wait(handler.stream, PollFlags::OUT)?
            }
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}
