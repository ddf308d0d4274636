//! The order of a copy: refuse what would do harm, open both ends, move the bytes, and close.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use offcopy_core::{Cause, CopyOptions, Error, Event, Job, OpenFile, Operation, Reflink, Sparse};
use rustix::io::Errno;

use super::channel::{Inflow, Local, Nbd};
use super::end::{End, folder_of, invalid, writer};
use super::location::{Place, is_same, is_stream};
use super::qemu::is_empty_file;
use super::run::{Result, Run};
use super::transfer::{Transfer, too_small};
use super::{Format, Zeroing, verify};
use crate::disk::{Access, Disk};
use crate::fault::{During, Fault};
use crate::net::is_same_server;

fn refused(run: &Run<'_>, cause: Cause) -> Error {
    Error::new(Operation::Copy, run.options.source.name(), cause)
        .with_destination(run.options.destination.name())
}

pub fn copy(run: &Run<'_>) -> Result<()> {
    let (options, to) = (run.options, run.options.destination.name());
    let original = options.source.metadata(io::stdin().as_fd())?;
    let former = options.destination.metadata(io::stdout().as_fd())?;
    let is_same_export = matches!((&options.source, &options.destination),
        (Place::Export(a, _), Place::Export(b, _))
            if a.export == b.export && is_same_server(&a.address, &b.address));
    if is_same_export || original.as_ref().zip(former.as_ref()).is_some_and(|(a, b)| is_same(a, b))
    {
        return Err(refused(run, Cause::SameFile));
    }
    if options.verify && [&original, &former].into_iter().flatten().any(is_stream) {
        return Err(unrepeatable(run));
    }
    let converts = options.destination_format.is_some_and(|format| format != Format::RAW);
    let is_for_guest = converts
        || matches!(options.destination, Place::Export(..))
        || former.as_ref().is_some_and(|former| former.file_type().is_block_device());
    let is_new = matches!(options.destination, Place::Path(_))
        && (former.is_none() || converts && is_empty_file(to));
    // A private image stays private.
    let models = [&original, &former].into_iter().flatten().filter(|model| !is_stream(model));
    let mode = models.fold(0o666, |mode, model| mode & (model.mode() | 0o600));

    let mut source = End::open(run, &options.source, options.source_format, Access::Read)?;
    let mut destination = End::default();
    transfer(run, &mut source, &mut destination, |head, size| {
        if is_for_guest && options.source_format.is_none() {
            check_looks_raw(run, head)?;
        }
        match is_new {
            true => End::create(run, to, size, mode),
            false => {
                End::open(run, &options.destination, options.destination_format, Access::Write)
            }
        }
    })?;
    destination.close(run, to)?;
    if is_new { flush_folder(folder_of(to)) } else { Ok(()) }
}

fn unrepeatable(run: &Run<'_>) -> Error {
    invalid("a pipe cannot be read again").on(Operation::Verify, run.options.destination.name())
}

fn check_looks_raw(run: &Run<'_>, head: &[u8]) -> Result<()> {
    let Some(format) = Format::suggested_by(head).map(Format::name) else { return Ok(()) };
    let why = format!(
        "the source starts like a {format} image; say --from-format {format} to convert it, \
         or --from-format raw to copy its bytes as they are"
    );
    Err(refused(run, Cause::Refused(why)))
}

/// Moves the bytes. `open` gets the source's first bytes and its size, and opens the destination;
/// so a source that cannot be read at all does not cost a file its contents.
fn transfer(
    run: &Run<'_>,
    source: &mut End,
    destination: &mut End,
    open: impl FnOnce(&[u8], Option<u64>) -> Result<End>,
) -> Result<()> {
    let from = run.options.source.name();
    let mut inflow = source.stream.take().map(|file| Inflow::open(run, file, from)).transpose()?;
    let local = source.disk.as_ref().map(|disk| Local::open(run, disk, from, false));
    let mut reader = source.connection.take().map(|to| Nbd::open(run, to, from)).or(local);
    let size = reader.as_ref().and_then(|reader| reader.abilities().size);
    run.count(|tally| tally.total = size.unwrap_or(0));
    let head = match (&mut reader, size) {
        (Some(reader), Some(size @ 1..)) => {
            reader.read(0..reader.abilities().block.max(512).min(size))?
        }
        _ => inflow.as_ref().map_or(&[][..], |inflow| &inflow.chunk),
    };

    *destination = open(head, size)?;
    let connection = destination.connection.take();
    let writer = writer(run, destination, connection)?;
    if let Some((size, room)) = size.zip(writer.abilities().size)
        && room < size
    {
        return Err(too_small(run, format!("it has {room} bytes, and the source {size}")));
    }
    let mut transfer = Transfer::new(run, reader, writer);
    match (&mut inflow, source.file().zip(destination.file())) {
        (Some(inflow), _) => transfer.pour(inflow)?,
        (None, None) => transfer.copy(size.unwrap_or(0))?,
        (None, Some((source, destination))) => {
            by_engine(run, source, destination)?;
            transfer.sinks[0].channel.flush()?;
        }
    }
    // Locks keep off only those who ask. A changing image gives a mix of old and new.
    source.disk.as_ref().map_or(Ok(()), Disk::check_unchanged).during(Operation::Read, from)?;
    match run.options.verify {
        true => verify::compare(run, &mut transfer, size.ok_or_else(|| unrepeatable(run))?),
        false => Ok(()),
    }
}

fn by_engine(run: &Run<'_>, source: &Disk, destination: &Disk) -> Result<()> {
    let options = run.options;
    let how = match (options.allocated || options.zeroing == Zeroing::Write, options.ignore_extents)
    {
        // Shared blocks are not storage of the copy's own.
        (true, _) => CopyOptions::new().sparse(Sparse::Never).reflink(Reflink::Never),
        (false, true) => CopyOptions::new().sparse(Sparse::Scan),
        (false, false) => CopyOptions::new().sparse(Sparse::Always),
    };
    let listener = |event: &Event<'_>| {
        if let Event::Progress(progress) = event {
            run.count(|tally| tally.engine = Some(progress.bytes));
        }
    };
    let job = Job::new()
        .workers(options.workers)
        .window(options.window)
        .cancel_on(run.cancel)
        .on_event(&listener);
    let from = OpenFile::new(source, options.source.name());
    let to = OpenFile::new(destination, options.destination.name());
    let bytes = job.copy_range(from, 0..source.size, to, 0, &how)?;
    run.count(|tally| tally.engine = Some(bytes));
    Ok(())
}

/// Makes a new name durable, where the folder can be read and flushed.
fn flush_folder(folder: &Path) -> Result<()> {
    match File::open(folder).and_then(|folder| folder.sync_all()).map_err(Fault::from) {
        Err(fault) if fault.is(Errno::ACCESS) || fault.is(Errno::INVAL) => Ok(()),
        flushed => flushed.during(Operation::Flush, folder),
    }
}
