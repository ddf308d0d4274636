//! The ends that go only forwards: pipes, sockets and character devices.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use offcopy_core::Operation;
use offcopy_core::unstable::sys;
use rustix::event::PollFlags;
use rustix::io::Errno;

use super::{Abilities, BoxedChannel, Channel, REQUEST, Ticket};
use crate::disk::Extent;
use crate::fault::During;
use crate::image::run::{Result, Run};
use crate::net::Limit;

fn enlarge(pipe: &File) {
    // It may be no pipe, or the user may have no pages left for pipes.
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, 1 << 20);
}

pub struct Inflow<'a> {
    run: &'a Run<'a>,
    file: File,
    pub name: &'a Path,
    /// The last request's worth, which is shorter only at the end.
    pub chunk: Vec<u8>,
}

impl<'a> Inflow<'a> {
    /// Also reads the first chunk.
    pub fn open(run: &'a Run<'a>, file: File, name: &'a Path) -> Result<Self> {
        enlarge(&file);
        let mut inflow = Self { run, file, name, chunk: vec![0; REQUEST as usize] };
        inflow.advance().map(|()| inflow)
    }

    pub fn is_last(&self) -> bool {
        self.chunk.len() < REQUEST as usize
    }

    pub fn advance(&mut self) -> Result<()> {
        let (mut filled, limit) = (0, Limit::new(self.run.cancel, None));
        while filled < self.chunk.len() {
            self.run.checkpoint()?;
            match sys::read(self.file.as_fd(), &mut self.chunk[filled..]) {
                Ok(0) => self.chunk.truncate(filled),
                Ok(len) => filled += len,
                Err(Errno::INTR | Errno::AGAIN) => {
                    limit.wait(&self.file, PollFlags::IN).during(Operation::Read, self.name)?;
                }
                Err(errno) => return Err(errno).during(Operation::Read, self.name),
            }
        }
        Ok(())
    }
}

/// It has no further channels and no zeroing, so its bytes come in order.
pub struct Outflow<'a> {
    run: &'a Run<'a>,
    file: &'a File,
    name: &'a Path,
}

impl<'a> Outflow<'a> {
    pub fn open(run: &'a Run<'a>, file: &'a File, name: &'a Path) -> BoxedChannel<'a> {
        enlarge(file);
        Box::new(Self { run, file, name })
    }
}

impl<'a> Channel<'a> for Outflow<'a> {
    fn name(&self) -> &Path {
        self.name
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            size: None,
            block: 1,
            longest_read: REQUEST,
            reads_ahead: false,
            zeroes: false,
            zeroes_fast: false,
            round_trip: Duration::ZERO,
        }
    }

    fn another(&self) -> Option<BoxedChannel<'a>> {
        None
    }

    fn extents(&mut self, range: Range<u64>) -> Result<Vec<Extent>> {
        Ok(vec![Extent::data(range.end)])
    }

    fn finish_read(&mut self, _: Ticket) -> Result<&[u8]> {
        Err(Errno::SPIPE).during(Operation::Read, self.name)
    }

    fn write(&mut self, mut data: &[u8], _: u64) -> Result<()> {
        let limit = Limit::new(self.run.cancel, None);
        while !data.is_empty() {
            self.run.checkpoint()?;
            match sys::write(self.file.as_fd(), data) {
                Ok(0) => return Err(Errno::NOSPC).during(Operation::Write, self.name),
                Ok(len) => data = &data[len..],
                Err(Errno::INTR | Errno::AGAIN) => {
                    limit.wait(self.file, PollFlags::OUT).during(Operation::Write, self.name)?;
                }
                Err(errno) => return Err(errno).during(Operation::Write, self.name),
            }
        }
        Ok(())
    }

    fn zero(&mut self, _: Range<u64>) -> Result<u64> {
        Err(Errno::SPIPE).during(Operation::Write, self.name)
    }

    fn zero_fast(&mut self, _: Range<u64>) -> Result<bool> {
        Ok(false)
    }

    /// Standard output may well be a file.
    fn flush(&mut self) -> Result<()> {
        match sys::sync(self.file.as_fd()) {
            Err(Errno::INVAL | Errno::ROFS) => Ok(()),
            flushed => flushed.during(Operation::Flush, self.name),
        }
    }
}
