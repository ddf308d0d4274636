//! The ends that cannot seek: pipes, sockets and character devices.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use offcopy_core::Operation;
use offcopy_core::unstable::sys;
use rustix::event::PollFlags;
use rustix::io::Errno;

use super::interface::{BoxedChannel, Capabilities, Channel, PendingRead, REQUEST};
use crate::disk::Extent;
use crate::fault::During;
use crate::image::run::{Result, Run};
use crate::net::Deadline;

fn enlarge(pipe: &File) {
    // It may be no pipe, or the user may have no pages left for pipes.
    let _ = rustix::pipe::fcntl_setpipe_size(pipe, 1 << 20);
}

pub struct PipeReader<'a> {
    run: &'a Run<'a>,
    file: File,
    pub name: &'a Path,
    /// The last request's worth, which is shorter only at the end.
    pub chunk: Vec<u8>,
}

impl<'a> PipeReader<'a> {
    /// Also reads the first chunk.
    pub fn open(run: &'a Run<'a>, file: File, name: &'a Path) -> Result<Self> {
        enlarge(&file);
        let mut pipe = Self { run, file, name, chunk: vec![0; REQUEST as usize] };
        pipe.advance().map(|()| pipe)
    }

    pub fn is_last(&self) -> bool {
        self.chunk.len() < REQUEST as usize
    }

    pub fn advance(&mut self) -> Result<()> {
        let (mut filled, deadline) = (0, Deadline::new(self.run.cancel, None));
        while filled < self.chunk.len() {
            self.run.check_cancelled()?;
            match sys::read(self.file.as_fd(), &mut self.chunk[filled..]) {
                Ok(0) => self.chunk.truncate(filled),
                Ok(len) => filled += len,
                Err(Errno::INTR | Errno::AGAIN) => {
                    deadline.wait(&self.file, PollFlags::IN).during(Operation::Read, self.name)?;
                }
                Err(errno) => return Err(errno).during(Operation::Read, self.name),
            }
        }
        Ok(())
    }
}

/// It has no further channels and no zeroing, so its bytes come in order.
pub struct PipeWriter<'a> {
    run: &'a Run<'a>,
    file: &'a File,
    name: &'a Path,
}

impl<'a> PipeWriter<'a> {
    pub fn open(run: &'a Run<'a>, file: &'a File, name: &'a Path) -> BoxedChannel<'a> {
        enlarge(file);
        Box::new(Self { run, file, name })
    }
}

impl<'a> Channel<'a> for PipeWriter<'a> {
    fn name(&self) -> &Path {
        self.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            size: None,
            block: 1,
            longest_read: REQUEST,
            reads_ahead: false,
            takes_any_order: false,
            shares_cores: false,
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

    fn finish_read(&mut self, _: PendingRead) -> Result<&[u8]> {
        Err(Errno::SPIPE).during(Operation::Read, self.name)
    }

    fn write(&mut self, mut data: &[u8], _: u64) -> Result<()> {
        let deadline = Deadline::new(self.run.cancel, None);
        while !data.is_empty() {
            self.run.check_cancelled()?;
            match sys::write(self.file.as_fd(), data) {
                Ok(0) => return Err(Errno::NOSPC).during(Operation::Write, self.name),
                Ok(len) => data = &data[len..],
                Err(Errno::INTR | Errno::AGAIN) => {
                    deadline.wait(self.file, PollFlags::OUT).during(Operation::Write, self.name)?;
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
