//! Opening and closing one end of a copy.

use std::ffi::CString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, IsTerminal, Seek};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use offcopy_core::unstable::sys::{self, OFlags};
use offcopy_core::{Cause, Operation};
use rustix::io::Errno;

use super::Format;
use super::channel::{BoxedChannel, Local, Nbd, Outflow};
use super::location::{Place, duplicate, is_stream};
use super::qemu::{Options, Qemu, Staged};
use super::run::{Result, Run};
use crate::client::{Connection, Remote};
use crate::disk::{Access, Disk};
use crate::fault::{self, During, Fault};
use crate::wire::handshake::offers;

pub fn invalid(why: &'static str) -> Fault {
    Cause::Invalid(why).into()
}

/// A new file, which goes again unless the copy succeeds.
struct Unfinished(Option<PathBuf>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        // The copy's own failure is what gets reported.
        let _ = self.0.take().map(fs::remove_file);
    }
}

/// What holds one end open. Channels borrow from it.
#[derive(Default)]
pub struct End {
    /// Until a channel takes it.
    pub connection: Option<Connection>,
    pub disk: Option<Disk>,
    pub stream: Option<File>,
    qemu: Option<Qemu>,
    /// A device that qemu uses, kept from being mounted.
    _reserved: Option<File>,
    staged: Option<Staged>,
    unfinished: Option<Unfinished>,
}

impl End {
    /// Opens an image that exists.
    pub fn open(run: &Run<'_>, at: &Place, format: Option<Format>, access: Access) -> Result<Self> {
        let (name, mut end) = (at.name(), Self::default());
        let standard = match access {
            Access::Read => duplicate(io::stdin().as_fd()),
            Access::Write => duplicate(io::stdout().as_fd()),
        };
        let options = match (at, format.filter(|format| *format != Format::RAW)) {
            (Place::Export(uri, _), None) => {
                let (folder, timeout) =
                    (run.options.tls_certificates.as_deref(), run.options.timeout);
                let connected = Remote::new(uri, folder, timeout, run.cancel)?.connect(timeout);
                end.connection = Some(connected.during(Operation::Connect, name)?);
                return Ok(end);
            }
            (Place::Path(path), None) => {
                return Self::local(path, access).during(Operation::Open, name);
            }
            (Place::Standard, None) => {
                let opened =
                    standard.map_err(Fault::from).and_then(|file| Self::standard(file, access));
                return opened.during(Operation::Open, name);
            }
            (Place::Standard, Some(_)) => Err(invalid("only raw images go through a pipe")),
            (Place::Export(uri, _), Some(format)) => Options::export(format, uri),
            (Place::Path(path), Some(format)) => Disk::open(path, access).and_then(|disk| {
                end._reserved = disk.hand_over();
                Options::file(format, path)
            }),
        };
        let (qemu, connection) =
            Qemu::start(run, &options.during(Operation::Open, name)?, access, name)?;
        (end.qemu, end.connection) = (Some(qemu), Some(connection));
        Ok(end)
    }

    fn local(path: &Path, access: Access) -> fault::Result<Self> {
        if !is_stream(&fs::metadata(path)?) {
            return Ok(Self { disk: Some(Disk::open(path, access)?), ..Self::default() });
        } else if fs::metadata(path)?.file_type().is_socket() {
            return Err(invalid("an NBD server's socket is named as nbd+unix:///?socket=PATH"));
        }
        let name = CString::new(path.as_os_str().as_bytes()).map_err(|_| Errno::INVAL)?;
        let flags = if access == Access::Read { OFlags::RDONLY } else { OFlags::WRONLY };
        match sys::open_interruptibly(sys::CWD, &name, flags) {
            Err(Errno::INTR) => Err(Cause::Stopped.into()),
            opened => Self::stream(opened?.into()),
        }
    }

    fn stream(file: File) -> fault::Result<Self> {
        match file.is_terminal() {
            true => Err(invalid("it is a terminal")),
            false => Ok(Self { stream: Some(file), ..Self::default() }),
        }
    }

    /// A whole device, or a whole file on standard input, is an image like any other.
    fn standard(mut file: File, access: Access) -> fault::Result<Self> {
        let metadata = file.metadata()?;
        if is_stream(&metadata) || file.stream_position()? > 0 {
            Self::stream(file)
        } else if metadata.file_type().is_block_device() {
            Self::local(Path::new(&format!("/proc/self/fd/{}", file.as_raw_fd())), access)
        } else if access == Access::Read {
            Ok(Self { disk: Some(Disk::new(file, access)?), ..Self::default() })
        } else {
            Self::stream(file)
        }
    }

    /// Makes a destination that does not exist.
    pub fn create(run: &Run<'_>, path: &Path, size: Option<u64>, mode: u32) -> Result<Self> {
        let device = |path: &Path| fs::metadata(path).map(|metadata| metadata.dev()).ok();
        let devices = device(Path::new("/dev")).filter(|dev| Some(*dev) != device(Path::new("/")));
        if devices.is_some() && device(folder_of(path)) == devices {
            // A mistyped device would become a file that fills the memory.
            return Err(Errno::NOENT).during(Operation::Open, path);
        }
        let Some(format) = run.options.destination_format.filter(|format| *format != Format::RAW)
        else {
            let file =
                OpenOptions::new().read(true).write(true).create_new(true).mode(mode).open(path);
            let file = file.during(Operation::Create, path)?;
            let unfinished = Some(Unfinished(Some(path.into())));
            let disk = Some(Disk::new(file, Access::Write).during(Operation::Create, path)?);
            return Ok(Self { disk, unfinished, ..Self::default() });
        };
        let size = size.ok_or_else(|| invalid("its size must be known first, and a pipe has none"));
        let staged = size.and_then(|size| Staged::create(run, path, format, size, mode));
        let staged = staged.during(Operation::Create, path)?;
        let options = Options::file(format, &staged.path).during(Operation::Create, path)?;
        let (qemu, connection) = Qemu::start(run, &options, Access::Write, path)?;
        let (qemu, connection, staged) = (Some(qemu), Some(connection), Some(staged));
        Ok(Self { qemu, connection, staged, ..Self::default() })
    }

    pub fn file(&self) -> Option<&Disk> {
        self.disk.as_ref().filter(|disk| disk.sector.is_none())
    }

    pub fn close(self, run: &Run<'_>, name: &Path) -> Result<()> {
        self.disk.map_or(Ok(()), Disk::close).during(Operation::Close, name)?;
        self.unfinished.into_iter().for_each(|mut file| file.0 = None);
        self.qemu.map_or(Ok(()), |qemu| qemu.finish(run)).during(Operation::Close, name)?;
        self.staged.map_or(Ok(()), |staged| staged.publish(name)).during(Operation::Create, name)
    }
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."))
}

/// The first channel to the destination. A file is emptied, since it has no size to respect.
pub fn writer<'a>(
    run: &'a Run<'a>,
    end: &'a End,
    to: Option<Connection>,
) -> Result<BoxedChannel<'a>> {
    let name = run.options.destination.name();
    match (to, &end.disk, &end.stream) {
        (Some(connection), ..) if connection.terms.export.offers(offers::READ_ONLY) => {
            Err(Fault::new(Errno::ROFS, "the export is read-only").on(Operation::Write, name))
        }
        (Some(connection), ..) => Ok(Nbd::open(run, connection, name)),
        (None, Some(disk), _) => {
            let mut channel = Local::open(run, disk, name, disk.sector.is_none());
            if disk.sector.is_none() && disk.size > 0 {
                run.checkpoint()?;
                channel.resize(0)?;
            }
            Ok(channel)
        }
        (None, None, stream) => {
            let stream = stream.as_ref().ok_or(Errno::BADF).during(Operation::Open, name)?;
            Ok(Outflow::open(run, stream, name))
        }
    }
}
