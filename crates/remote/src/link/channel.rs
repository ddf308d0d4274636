//! One channel: a thread that writes frames to it, and one that reads them.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::TrySendError;
use std::time::{Duration, Instant};

use offcopy_core::Cancel;
use offcopy_core::unstable::lock;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::gauge::Gauge;
use super::state::{Patience, Shared, TICK};
use crate::trouble::Trouble;
use crate::wire::{
    Compressor, Decompressor, HEADER, Message, body_length, decode, encode, pack, unpack,
};

/// The shortest timeout is a few of these.
const KEEPALIVE: Duration = Duration::from_millis(500);
/// A larger pipe takes fewer switches between this process and ssh.
const PIPE: usize = 1 << 20;
/// No request that this release makes is longer.
const LONGEST_REQUEST: usize = 256 << 10;

type Work = Box<dyn FnOnce(&Shared) -> Result<(), Trouble> + Send>;

pub fn start(shared: &Arc<Shared>, (input, output): (OwnedFd, OwnedFd)) {
    for pipe in [&input, &output] {
        // It may be a socket, or the user may be at their limit.
        let _ = rustix::pipe::fcntl_setpipe_size(pipe, PIPE);
    }
    let channel = {
        let windows = &mut lock(&shared.outbox).windows;
        windows.push(Default::default());
        windows.len() - 1
    };
    let spawn = |work: Work| {
        let own = Arc::clone(shared);
        let spawned =
            std::thread::Builder::new().spawn(move || work(&own).unwrap_or_else(|it| own.fail(it)));
        spawned.map_or_else(
            |error| shared.fail(Trouble::Unreachable(format!("no thread: {error}"))),
            drop,
        );
    };
    spawn(Box::new(move |shared| write_frames(shared, output.into(), channel)));
    spawn(Box::new(move |shared| read_frames(shared, input.as_fd())));
}

fn write_frames(shared: &Shared, mut output: File, channel: usize) -> Result<(), Trouble> {
    let (mut compressor, mut gauge) = (Compressor::new(1).ok(), Gauge::default());
    while let Some((mut frame, has_data)) = shared.next_frame(channel, KEEPALIVE) {
        if frame.len() == HEADER {
            frame.extend(encode(&Message::Alive));
        }
        let (plain, began, tries) =
            (frame.len(), Instant::now(), gauge.is_worth_trying(frame.len()));
        let frame = pack(frame, compressor.as_mut().filter(|_| tries));
        let packing = began.elapsed();
        // What the peer said before it left may explain why, so the reader ends the link.
        if output.write_all(&frame).is_err() && channel == 0 {
            break;
        }
        gauge.observe([plain, frame.len()], tries.then_some(packing), began.elapsed() - packing);
        shared.traffic.fetch_add(if has_data { frame.len() as u64 } else { 0 }, Relaxed);
    }
    Ok(())
}

/// Fills `buffer`. It gives up when `ended` is set, too.
pub fn read_exactly(
    input: BorrowedFd<'_>,
    mut buffer: &mut [u8],
    patience: &Patience,
    ended: &Cancel,
) -> Result<(), Trouble> {
    let (tick, mut silence) =
        (Timespec { tv_sec: 0, tv_nsec: TICK.subsec_nanos().into() }, Duration::ZERO);
    while !buffer.is_empty() {
        if patience.cancel.is_cancelled() || ended.is_cancelled() {
            return Err(Trouble::Cancelled);
        } else if silence >= patience.timeout {
            return Err(Trouble::Silent(patience.timeout.as_secs()));
        }
        let ready = poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&tick));
        match ready.and_then(|ready| {
            (ready > 0).then(|| rustix::io::read(input, &mut *buffer)).transpose()
        }) {
            Ok(None) => silence += TICK,
            Ok(Some(len @ 1..)) => (buffer, silence) = (&mut buffer[len..], Duration::ZERO),
            Err(Errno::INTR | Errno::AGAIN) => {}
            Ok(Some(0)) | Err(_) => return Err(Trouble::Lost),
        }
    }
    Ok(())
}

fn read_frame(
    input: BorrowedFd<'_>,
    body: &mut Vec<u8>,
    patience: &Patience,
    ended: &Cancel,
) -> Result<[u8; HEADER], Trouble> {
    let mut header = [0; HEADER];
    read_exactly(input, &mut header, patience, ended)?;
    body.resize(body_length(header)?, 0);
    read_exactly(input, body, patience, ended).map(|()| header)
}

/// Reads a frame of one message from a channel that is not part of a link yet, and no further.
pub fn read_one(input: BorrowedFd<'_>, patience: &Patience) -> Result<Message, Trouble> {
    let mut body = Vec::new();
    let header = read_frame(input, &mut body, patience, &Cancel::new())?;
    Ok(decode(&mut &unpack(header, &body, &mut Decompressor::default())?[..])?.0)
}

/// Writes such a frame.
pub fn write_one(output: BorrowedFd<'_>, message: &Message) -> Result<(), Trouble> {
    let frame = pack([&[0; HEADER][..], &encode(message)].concat(), None);
    offcopy_core::unstable::sys::write_all(output, &frame).map_err(|_| Trouble::Lost)
}

fn read_frames(shared: &Shared, input: BorrowedFd<'_>) -> Result<(), Trouble> {
    let (patience, mut body, mut decompressor) =
        (&shared.patience, Vec::new(), Decompressor::default());
    loop {
        let header = read_frame(input, &mut body, patience, &shared.ended)?;
        let messages = unpack(header, &body, &mut decompressor)?;
        let (mut rest, mut has_data) = (&messages[..], false);
        while !rest.is_empty() {
            let decoded = decode(&mut rest)?;
            has_data |= decoded.0.is_bulk();
            deliver(shared, decoded)?;
        }
        shared.traffic.fetch_add(if has_data { body.len() as u64 } else { 0 }, Relaxed);
    }
}

fn deliver(shared: &Shared, (mut message, len): (Message, usize)) -> Result<(), Trouble> {
    match message {
        Message::Alive => return Ok(()),
        Message::Mark(channel) => return shared.acknowledge(channel),
        Message::Seen(channel) => return shared.note_seen(channel),
        Message::Request(..) if len > LONGEST_REQUEST => {
            return Err(Trouble::Violation("too long a request"));
        }
        Message::Reply(id, reply, more) => {
            let mut waiting = lock(&shared.waiting);
            let waiting = waiting.as_mut().ok_or(Trouble::Cancelled)?;
            let waiter = waiting.get_mut(&id).ok_or(Trouble::Violation("a reply to no request"))?;
            let left = waiter.bytes_left.checked_sub(len as u64);
            waiter.bytes_left = left.ok_or(Trouble::Violation("more than it was asked for"))?;
            // Whoever asked may have lost interest.
            let _ = waiter.replies.send((reply, more));
            (!more).then(|| waiting.remove(&id));
            return Ok(());
        }
        _ => {}
    }
    loop {
        match shared.inbox.try_send(message) {
            Ok(()) => return Ok(()),
            Err(TrySendError::Disconnected(_)) => {
                return Err(Trouble::Violation("a message out of turn"));
            }
            Err(_) if shared.ended.is_cancelled() || shared.patience.cancel.is_cancelled() => {
                return Err(Trouble::Cancelled);
            }
            Err(TrySendError::Full(waiting)) => message = waiting,
        }
        std::thread::sleep(Duration::from_micros(200));
    }
}
