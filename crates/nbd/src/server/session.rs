//! Receiving one connection's requests, and the threads that do so.
//!
//! The thread that holds the receive lock reads the next request. While the storage answers from
//! its cache, one thread keeps the lock and does everything, which avoids context switches. Before
//! a request that is likely to wait it releases the lock, so that slow storage gets many requests
//! at once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::thread::Scope;

use offcopy_core::Cause;
use offcopy_core::unstable::lock;
use offcopy_core::unstable::sys;
use rustix::event::PollFlags;
use rustix::io::Errno;

use super::handler::{Handler, PIECE, Refusal};
use super::image::SIZES;
use super::reading::{self, Buffers};
use crate::disk::pieces;
use crate::fault::{Fault, Result};
use crate::net;
use crate::wire::transmission::{Request, command};

/// The most requests of one connection that are worked on at once.
const MOST_THREADS: usize = 16;

struct Session<'a> {
    handler: &'a Handler<'a>,
    /// Held while a request is received. It says whether more may come.
    receive_lock: Mutex<bool>,
    threads: AtomicUsize,
    idle_threads: AtomicUsize,
    failure: Mutex<Option<Fault>>,
}

/// Serves requests until the client leaves or the server stops.
pub fn run(handler: &Handler<'_>) -> Result<()> {
    let session = Session {
        handler,
        receive_lock: Mutex::new(true),
        threads: AtomicUsize::new(1),
        idle_threads: AtomicUsize::new(0),
        failure: Mutex::new(None),
    };
    std::thread::scope(|scope| session.work(scope));
    lock(&session.failure).take().map_or(Ok(()), Err)
}

impl Session<'_> {
    fn work<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        if let Err(fault) = self.serve_requests(scope) {
            // During a shutdown, the other threads still finish their replies.
            if lock(&self.failure).get_or_insert(fault).cause != Cause::Stopped {
                self.handler.stream.shut_down();
            }
        }
    }

    fn serve_requests<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> Result<()> {
        let (handler, mut buffers, mut kept) = (self.handler, Buffers::default(), None);
        loop {
            let mut receiving = kept.take().unwrap_or_else(|| self.wait_to_receive());
            // It stays false after a failure, which leaves the stream in the middle of a request.
            if !std::mem::take(&mut *receiving) {
                return Ok(());
            }
            let Some(request) = self.receive_header()? else { return Ok(()) };
            let mut outcome = handler.check(&request);
            let last_piece = self.receive_payload(&request, &mut buffers, &mut outcome)?;
            *receiving = true;
            if handler.is_likely_to_wait(&request) {
                drop(receiving);
                self.add_thread(scope);
            } else {
                kept = Some(receiving);
            }
            match (outcome, request.command) {
                (Err(refusal), _) => handler.reply(&request, Err(refusal))?,
                (Ok(()), command::READ) => reading::answer(handler, &request, &mut buffers)?,
                (Ok(()), command::BLOCK_STATUS) => handler.status(&request)?,
                (Ok(()), _) => {
                    let data = buffers.data.first(last_piece)?;
                    handler.reply(&request, handler.change(&request, data))?;
                }
            }
        }
    }

    fn wait_to_receive(&self) -> MutexGuard<'_, bool> {
        self.idle_threads.fetch_add(1, Relaxed);
        let receiving = lock(&self.receive_lock);
        self.idle_threads.fetch_sub(1, Relaxed);
        receiving
    }

    fn add_thread<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        let one_more = |threads| (threads < MOST_THREADS).then_some(threads + 1);
        if self.idle_threads.load(Relaxed) == 0
            && self.threads.fetch_update(Relaxed, Relaxed, one_more).is_ok()
        {
            // Fewer threads only serve more slowly.
            let _ = sys::spawn(scope, move || self.work(scope));
        }
    }

    /// `None` if the client disconnects, or if the server is stopping and no request has arrived.
    fn receive_header(&self) -> Result<Option<Request>> {
        let (Handler { stream, stopping, deadline, .. }, mut header) = (self.handler, [0; 28]);
        let received = loop {
            deadline.check()?;
            match stream.try_read(&mut header)? {
                Some(len) => break len,
                None if stopping.is_cancelled() => return Ok(None),
                None => _ = net::ready(stream, PollFlags::IN)?,
            }
        };
        stream.read_exact(&mut header[received..], *deadline)?;
        let request = Request::decode(&header)?;
        match request.command {
            command::DISCONNECT => Ok(None),
            command::READ | command::WRITE if request.len > SIZES.longest_payload => {
                Err(Fault::new(Errno::OVERFLOW, "a request is for more than 32 MiB"))
            }
            _ => Ok(Some(request)),
        }
    }

    /// Writes all pieces of a payload but the last, which stays in the buffer. Returns its length.
    fn receive_payload(
        &self,
        request: &Request,
        buffers: &mut Buffers,
        outcome: &mut std::result::Result<(), Refusal>,
    ) -> Result<usize> {
        let total = if request.command == command::WRITE { request.len.into() } else { 0 };
        let mut len = 0;
        for piece in pieces(0..total, PIECE) {
            len = (piece.end - piece.start) as usize;
            let data = buffers.data.first(len)?;
            self.handler.stream.read_exact(data, self.handler.deadline)?;
            if piece.end < total && outcome.is_ok() {
                *outcome = self.handler.write(data, request.offset + piece.start);
            }
        }
        Ok(len)
    }
}
