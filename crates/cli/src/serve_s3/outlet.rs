//! Writing lines to a reader that may stop reading, without ever keeping a request waiting for it.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use offcopy_core::unstable::lock;

use crate::console::describe_io;

/// How far the reader may fall behind before lines are dropped.
const BACKLOG: usize = 4 << 20;
/// How long the reader gets to catch up when the gateway ends.
const LAST_WAIT: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Backlog {
    lines: VecDeque<String>,
    /// Of those lines, and of the one that is being written.
    bytes: usize,
    is_dropping: bool,
    failure: Option<String>,
}

#[derive(Default)]
struct Queue {
    backlog: Mutex<Backlog>,
    changed: Condvar,
}

enum Route {
    /// A regular file waits for no reader, so a request's line is there before its reply is sent.
    Direct(Mutex<File>),
    /// A pipe, a socket or a terminal is written by a thread of its own.
    Queued(Arc<Queue>),
}

pub struct Outlet(Route);

impl Outlet {
    pub fn new(file: File) -> io::Result<Self> {
        match file.metadata()?.is_file() {
            true => Ok(Self(Route::Direct(Mutex::new(file)))),
            false => Self::queued(|| Ok(file)),
        }
    }

    /// Calls `open` on the writing thread, since opening a named pipe waits for its reader.
    pub fn queued(open: impl FnOnce() -> io::Result<File> + Send + 'static) -> io::Result<Self> {
        let queue = Arc::<Queue>::default();
        let shared = Arc::clone(&queue);
        std::thread::Builder::new().spawn(move || shared.write_all_to(open()))?;
        Ok(Self(Route::Queued(queue)))
    }

    /// Fails with the cause if this line is lost, or if the last one that was written was.
    pub fn write(&self, line: String) -> Result<(), String> {
        let queue = match &self.0 {
            Route::Queued(queue) => queue,
            Route::Direct(file) => {
                return lock(file).write_all(line.as_bytes()).map_err(|error| describe_io(&error));
            }
        };
        let mut backlog = lock(&queue.backlog);
        // Once begun, dropping goes on until there is real room, so that it is reported once.
        backlog.is_dropping = backlog.bytes > BACKLOG / if backlog.is_dropping { 2 } else { 1 };
        if backlog.is_dropping {
            return Err("it is not being read, so lines are dropped until it is".into());
        }
        backlog.bytes += line.len();
        backlog.lines.push_back(line);
        queue.changed.notify_all();
        backlog.failure.clone().map_or(Ok(()), Err)
    }

    /// Gives the lines that are still waiting a moment to go out.
    pub fn finish(&self) {
        if let Route::Queued(queue) = &self.0 {
            let backlog = lock(&queue.backlog);
            drop(queue.changed.wait_timeout_while(backlog, LAST_WAIT, |backlog| backlog.bytes > 0));
        }
    }
}

impl Queue {
    fn write_all_to(&self, file: io::Result<File>) {
        let mut file = file.map_err(|error| describe_io(&error));
        loop {
            let waited = self.changed.wait_while(lock(&self.backlog), |b| b.lines.is_empty());
            let line = waited.unwrap_or_else(PoisonError::into_inner).lines.pop_front();
            let line = line.unwrap_or_default();
            let written = match &mut file {
                Ok(file) => file.write_all(line.as_bytes()).map_err(|error| describe_io(&error)),
                Err(cause) => Err(cause.clone()),
            };
            let mut backlog = lock(&self.backlog);
            backlog.bytes -= line.len();
            backlog.failure = written.err();
            self.changed.notify_all();
        }
    }
}
