//! The order of a copy: refuse what would do harm, open both ends, move the bytes, and close.

use std::fs::Metadata;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use offcopy_core::{
    Cancel, Cause, CopyOptions, Error, Event, Job, OpenFile, Operation, Reflink, Sparse,
};

use super::channel::{BoxedChannel, Local, Nbd, PipeReader};
use super::destination::Destination;
use super::endpoint::{Endpoint, invalid};
use super::format::Format;
use super::location::{Operand, is_same, is_stream};
use super::options::{ImageCopy, Zeroing};
use super::outcome::Outcome;
use super::qemu::{Compression, Info};
use super::run::{Result, Run};
use super::transfer::{Contents, Transfer, too_small};
use super::{alias, compare};
use crate::disk::{Access, Disk};
use crate::fault::During;
use crate::net::is_same_server;

impl ImageCopy {
    /// Copies, and shows progress, warnings and the failure to `listener`.
    pub fn run(&self, cancel: &Cancel, listener: &(dyn Fn(&Event<'_>) + Sync)) -> Outcome {
        let run = Run::new(self, cancel, listener);
        run.outcome(copy(&run))
    }
}

fn copy(run: &Run<'_>) -> Result<()> {
    let (options, from) = (run.options, run.options.source.name());
    let original = options.source.metadata(io::stdin().as_fd())?;
    let old = options.destination.metadata(io::stdout().as_fd())?;
    check_operands(run, original.as_ref(), old.as_ref())?;
    // A private image stays private.
    let models = [&original, &old].into_iter().flatten().filter(|model| !is_stream(model));
    let mode = models.fold(0o666, |mode, model| mode & (model.mode() | 0o600));

    let mut source = Endpoint::open(run, &options.source, options.converts_from(), Access::Read)?;
    if options.converts_from().or(options.converts_to()).is_some()
        && matches!(options.destination, Operand::Path(_))
    {
        let own = match &options.source {
            Operand::Path(path) => Some(path.clone()),
            Operand::Standard => Some("/proc/self/fd/0".into()),
            Operand::Export(..) => None,
        };
        let files: Vec<_> = source.info.iter().flat_map(Info::references).chain(own).collect();
        alias::check_conversion(run, &files, options.destination.name())?;
    }
    // The channels borrow from it, so it must outlive them.
    let mut destination;
    let mut pipe =
        source.stream.take().map(|file| PipeReader::open(run, file, from)).transpose()?;
    let local = source.disk.as_ref().map(|disk| Local::open(run, disk, from, None));
    let mut reader = source.connection.take().map(|to| Nbd::open(run, to, from)).or(local);
    let size = reader.as_ref().and_then(|reader| reader.capabilities().size);
    run.count(|counters| counters.total = size.unwrap_or(0));
    // Reading comes first, so that a source that cannot be read costs no file its contents.
    let head = match (&mut reader, size) {
        (Some(reader), Some(size @ 1..)) => {
            reader.read(0..reader.capabilities().block.max(512).min(size))?
        }
        _ => pipe.as_ref().map_or(&[][..], |pipe| &pipe.chunk),
    };
    check_formats(run, head, old.as_ref())?;

    destination = Destination::open(run, old.as_ref(), size, mode)?;
    if let (Some(reader), Some(disk)) = (&mut reader, &destination.endpoint.disk)
        && destination.contents == Contents::Unknown
        && options.converts_from().is_none()
        && alias::is_twin(run, &mut **reader, source.disk.as_ref(), disk)?
    {
        // Writing only what differs is safe even if the two are one.
        destination.contents = Contents::Compared;
    }
    transfer(run, &source, reader, pipe.as_mut(), &mut destination)?;
    destination.close(run)
}

fn check_operands(
    run: &Run<'_>,
    original: Option<&Metadata>,
    old: Option<&Metadata>,
) -> Result<()> {
    let options = run.options;
    let is_same_export = matches!((&options.source, &options.destination),
        (Operand::Export(a, _), Operand::Export(b, _))
            if a.export == b.export && is_same_server(&a.address, &b.address));
    if let Some(why) = options.conflict() {
        Err(run.refuse(Cause::Invalid(why)))
    } else if is_same_export || original.zip(old).is_some_and(|(a, b)| is_same(a, b)) {
        Err(run.refuse(Cause::SameFile))
    } else if options.verify && [original, old].into_iter().flatten().any(is_stream) {
        Err(unrepeatable(run))
    } else {
        Ok(())
    }
}

fn unrepeatable(run: &Run<'_>) -> Error {
    invalid("a pipe cannot be read again").on(Operation::Verify, run.options.destination.name())
}

/// Refuses a copy whose result would not be in the format that its user seems to expect. `head` is
/// the start of the source.
fn check_formats(run: &Run<'_>, head: &[u8], old: Option<&Metadata>) -> Result<()> {
    let (options, to) = (run.options, run.options.destination.name());
    let is_for_guest = options.converts_to().is_some()
        || matches!(options.destination, Operand::Export(..))
        || old.is_some_and(|old| old.file_type().is_block_device());
    let promised = Format::promised_by(to).filter(|_| !is_for_guest);
    let apparent = Format::suggested_by(head).filter(|_| options.source_format.is_none());
    let is_named_otherwise =
        |promised| promised != Format::RAW && options.destination_format.is_none();
    let why = match (apparent, promised) {
        (Some(apparent), _) if is_for_guest => format!(
            "the source starts like a {0} image; say --from-format {0} to convert it, \
             or --from-format raw to copy its bytes as they are",
            apparent.name()
        ),
        (Some(apparent), Some(promised)) if !promised.suits(apparent) => format!(
            "the source starts like a {0} image, and the destination is named like a {1} one; \
             say --from-format {0} --to-format {1} to convert it, \
             or --from-format raw to copy its bytes as they are",
            apparent.name(),
            promised.name()
        ),
        (None, Some(promised)) if is_named_otherwise(promised) => {
            let why = format!(
                "the destination is named like a {0} image, but a copy is raw by default; \
                 say --to-format {0} to convert, or --to-format raw",
                promised.name()
            );
            if options.converts_from().is_none() {
                // Some raw files have such names: a fixed VHD, or the flat extent of a VMDK.
                if options.source_format.is_none()
                    && Format::promised_by(options.source.name()) != Some(promised)
                {
                    run.warn(&run.refuse(Cause::Refused(why)));
                }
                return Ok(());
            }
            why
        }
        _ => return Ok(()),
    };
    Err(run.refuse(Cause::Refused(why)))
}

/// Moves the bytes, from `reader` or else from `pipe`, and verifies them if that was asked for.
fn transfer<'a>(
    run: &'a Run<'a>,
    source: &Endpoint,
    reader: Option<BoxedChannel<'a>>,
    pipe: Option<&mut PipeReader<'_>>,
    destination: &'a mut Destination,
) -> Result<()> {
    let size = reader.as_ref().and_then(|reader| reader.capabilities().size);
    let connection = destination.endpoint.connection.take();
    let writer = destination.channel(run, connection)?;
    if let Some((size, room)) = size.zip(writer.capabilities().size) {
        let room = destination
            .endpoint
            .compression
            .as_ref()
            .and_then(Compression::final_size)
            .unwrap_or(room);
        if room < size {
            return Err(too_small(run, format!("it has {room} bytes, and the source {size}")));
        } else if destination.is_new {
            run.count(|counters| counters.padding = room - size);
        }
    }
    let mut transfer = Transfer::new(run, reader, writer, destination.contents);
    let files = source.file().zip(destination.endpoint.file());
    match (pipe, files.filter(|_| destination.contents != Contents::Compared)) {
        (Some(pipe), _) => transfer.copy_pipe(pipe)?,
        (None, None) => transfer.copy(size.unwrap_or(0))?,
        (None, Some((source, destination))) => {
            by_engine(run, source, destination)?;
            transfer.writers[0].channel.flush()?;
        }
    }
    // Locks are only advisory, and an image that changes gives a mix of old and new.
    let unchanged = source.disk.as_ref().map_or(Ok(()), Disk::check_unchanged);
    unchanged.during(Operation::Read, run.options.source.name())?;
    match run.options.verify {
        true => compare::verify(run, &mut transfer, size.ok_or_else(|| unrepeatable(run))?),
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
            run.count(|counters| counters.engine = Some(progress.bytes));
        }
    };
    let job = Job::new()
        .workers(options.workers)
        .window(options.window)
        .bandwidth(options.bandwidth)
        .cancel_on(run.cancel)
        .on_event(&listener);
    let from = OpenFile::new(source, options.source.name());
    let to = OpenFile::new(destination, options.destination.name());
    run.note_write();
    let bytes = job.copy_range(from, 0..source.size, to, 0, &how)?;
    run.count(|counters| counters.engine = Some(bytes));
    Ok(())
}
