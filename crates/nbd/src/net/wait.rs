//! Waiting for a descriptor. No wait outlasts a cancellation by more than [`POLL_INTERVAL`].

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use offcopy_core::{Cancel, Cause};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::fault::{Fault, Result};

pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// When to stop waiting: on cancellation, or once a timeout has passed.
#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    pub cancel: &'a Cancel,
    pub timeout: Option<Duration>,
    started: Instant,
    stall: Option<(&'a Cancel, Duration)>,
}

impl<'a> Deadline<'a> {
    pub fn new(cancel: &'a Cancel, timeout: Option<Duration>) -> Self {
        Self { cancel, timeout, started: Instant::now(), stall: None }
    }

    /// Once `stopping` is set, also gives up on a descriptor that stays blocked for `stall`.
    pub fn unless_stalled(self, stopping: &'a Cancel, stall: Duration) -> Self {
        Self { stall: Some((stopping, stall)), ..self }
    }

    pub fn check(&self) -> Result<()> {
        match self.timeout {
            _ if self.cancel.is_cancelled() => Err(Cause::Stopped.into()),
            Some(timeout) if self.started.elapsed() >= timeout => Err(timed_out(timeout)),
            _ => Ok(()),
        }
    }

    /// Waits until `fd` is ready for one of `events`.
    pub fn wait(&self, fd: impl AsFd, events: PollFlags) -> Result<()> {
        let mut stalled_since = None;
        loop {
            self.check()?;
            if !ready(&fd, events)?.is_empty() {
                return Ok(());
            }
            if let Some((stopping, stall)) = self.stall
                && stopping.is_cancelled()
                && stalled_since.get_or_insert_with(Instant::now).elapsed() >= stall
            {
                return Err(Cause::Stopped.into());
            }
        }
    }
}

pub fn timed_out(timeout: Duration) -> Fault {
    Fault::new(Errno::TIMEDOUT, format!("no answer for {:.0} s", timeout.as_secs_f64()))
}

/// Waits for at most a [`POLL_INTERVAL`], and returns what `fd` is ready for.
pub fn ready(fd: impl AsFd, events: PollFlags) -> Result<PollFlags> {
    let mut fds = [PollFd::new(&fd, events)];
    match poll(&mut fds, POLL_INTERVAL.try_into().ok().as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(fds[0].revents()),
        Err(errno) => Err(errno.into()),
    }
}
