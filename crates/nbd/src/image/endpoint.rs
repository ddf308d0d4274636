//! Opening and closing one end of a copy.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Seek};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;

use offcopy_core::unstable::sys::{self, OFlags};
use offcopy_core::{Cause, Operation};
use rustix::io::Errno;

use super::format::Format;
use super::location::{Operand, duplicate, is_stream};
use super::qemu::{Compression, Info, Qemu, Spec};
use super::run::{Result, Run};
use crate::client::{Connection, Remote};
use crate::disk::{Access, Disk};
use crate::fault::{self, During, Fault};

pub fn invalid(why: &'static str) -> Fault {
    Cause::Invalid(why).into()
}

/// What holds one end open. Channels borrow from it.
#[derive(Default)]
pub struct Endpoint {
    /// Until a channel takes it.
    pub connection: Option<Connection>,
    pub disk: Option<Disk>,
    pub stream: Option<File>,
    /// What qemu has said about an image that existed.
    pub info: Option<Info>,
    pub compression: Option<Compression>,
    qemu: Option<Qemu>,
    /// A device that qemu uses, kept from being mounted.
    _reserved: Option<File>,
}

impl Endpoint {
    /// Opens an image that exists. `format` is `None` for a raw one.
    pub fn open(
        run: &Run<'_>,
        at: &Operand,
        format: Option<Format>,
        access: Access,
    ) -> Result<Self> {
        let (name, mut reserved) = (at.name(), None);
        let spec = match (at, format) {
            (Operand::Export(uri, _), None) => {
                let (directory, timeout) =
                    (run.options.tls_certificates.as_deref(), run.options.timeout);
                let remote = Arc::new(Remote::new(uri, directory, timeout, run.cancel)?);
                let connection =
                    Connection::open(&remote, timeout).during(Operation::Connect, name)?;
                return Ok(Self { connection: Some(connection), ..Self::default() });
            }
            (Operand::Path(path), None) => {
                return Self::local(path, access).during(Operation::Open, name);
            }
            (Operand::Standard, None) => {
                let standard = match access {
                    Access::Read => duplicate(io::stdin().as_fd()),
                    Access::Write => duplicate(io::stdout().as_fd()),
                };
                let opened =
                    standard.map_err(Fault::from).and_then(|file| Self::standard(file, access));
                return opened.during(Operation::Open, name);
            }
            (Operand::Standard, Some(_)) => Err(invalid("only raw images go through a pipe")),
            (Operand::Export(uri, _), Some(format)) => Spec::export(format, uri),
            (Operand::Path(path), Some(format)) => Disk::open(path, access).and_then(|disk| {
                reserved = disk.hand_over();
                Spec::file(format, path)
            }),
        };
        let spec = spec.during(Operation::Open, name)?;
        let info = Info::read(run, &spec).during(Operation::Open, name)?;
        info.check_references(run.options.allow_backing).during(Operation::Open, name)?;
        let path = matches!(at, Operand::Path(_)).then_some(name);
        let compression = match access {
            Access::Read => None,
            Access::Write => Compression::of_vmdk(&info, path).during(Operation::Open, name)?,
        };
        let end = Self::through_qemu(run, &spec, access, compression, reserved, name)?;
        Ok(Self { info: Some(info), ..end })
    }

    pub fn through_qemu(
        run: &Run<'_>,
        spec: &Spec,
        access: Access,
        compression: Option<Compression>,
        reserved: Option<File>,
        name: &Path,
    ) -> Result<Self> {
        let (qemu, connection) = Qemu::start(run, spec, access, compression.as_ref(), name)?;
        let (qemu, connection) = (Some(qemu), Some(connection));
        Ok(Self { connection, compression, qemu, _reserved: reserved, ..Self::default() })
    }

    pub fn of_disk(disk: Disk) -> Self {
        Self { disk: Some(disk), ..Self::default() }
    }

    fn local(path: &Path, access: Access) -> fault::Result<Self> {
        if !is_stream(&fs::metadata(path)?) {
            return Ok(Self::of_disk(Disk::open(path, access)?));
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
            Ok(Self::of_disk(Disk::new(file, access)?))
        } else {
            Self::stream(file)
        }
    }

    /// The image, if it is a raw file.
    pub fn file(&self) -> Option<&Disk> {
        self.disk.as_ref().filter(|disk| disk.sector.is_none())
    }

    pub fn close(self, run: &Run<'_>) -> fault::Result<()> {
        self.disk.map_or(Ok(()), Disk::close)?;
        self.qemu.map_or(Ok(()), |qemu| qemu.finish(run))?;
        self.compression.map_or(Ok(()), Compression::finish)
    }
}
