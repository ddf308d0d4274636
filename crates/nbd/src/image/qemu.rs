//! Formats other than raw, through a private `qemu-nbd`.
//!
//! It is always told the format, and it ends with its last connection, so it cannot outlive us.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use offcopy_core::{Cause, Operation};
use rustix::io::Errno;
use serde_json::Value;
use tempfile::TempDir;

use super::Format;
use super::run::{self, Run};
use super::transfer::MOST_LANES;
use crate::client::{Connection, Remote};
use crate::disk::Access;
use crate::fault::{During, Fault, Result};
use crate::net::{self, Limit};
use crate::uri::{Address, Uri};

/// Hands standard input to a program as systemd hands over a socket. Only a process that is about
/// to become the program knows the number that `LISTEN_PID` must have.
const ACTIVATE: &str = r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null"#;
/// How long `qemu-nbd` gets to close its image when the copy has failed.
const GRACE: Duration = Duration::from_secs(2);

/// An image as qemu's options name it. No part of a path can be taken for a protocol or an option.
pub struct Options(Vec<u8>);

impl Options {
    fn with(mut self, key: &str, value: impl AsRef<[u8]>) -> Self {
        self.0.extend(format!(",{key}=").bytes());
        for byte in value.as_ref() {
            self.0.extend(std::iter::repeat_n(byte, if *byte == b',' { 2 } else { 1 }));
        }
        self
    }

    fn new(format: Format) -> Self {
        Self(format!("driver={}", format.name()).into())
    }

    pub fn file(format: Format, path: &Path) -> Result<Self> {
        let is_device = fs::metadata(path)?.file_type().is_block_device();
        Ok(Self::new(format)
            .with("file.driver", if is_device { "host_device" } else { "file" })
            .with("file.filename", std::path::absolute(path)?.as_os_str().as_bytes()))
    }

    pub fn export(format: Format, uri: &Uri) -> Result<Self> {
        let options = Self::new(format).with("file.driver", "nbd").with("file.export", &uri.export);
        match &uri.address {
            _ if uri.tls.is_some() => Err(Fault::new(Errno::NOTSUP, "only raw images go over TLS")),
            Address::Unix(path) if path.as_os_str().as_bytes().contains(&0) => {
                Err(Fault::new(Errno::NOTSUP, "only raw images go over an abstract socket"))
            }
            Address::Unix(path) => Ok(options
                .with("file.server.type", "unix")
                .with("file.server.path", path.as_os_str().as_bytes())),
            Address::Tcp(host, port) => Ok(options
                .with("file.server.type", "inet")
                .with("file.server.host", host)
                .with("file.server.port", port.to_string())),
        }
    }

    fn arguments(&self) -> [OsString; 2] {
        ["--image-opts".into(), OsString::from_vec(self.0.clone())]
    }
}

/// One of qemu's programs while it runs.
struct Helper {
    child: Child,
    complaints: File,
}

impl Helper {
    fn start(mut command: Command) -> Result<Self> {
        let complaints = tempfile::tempfile()?;
        // In its own group it is spared Ctrl-C, and ends in good order when we leave.
        let started = command.stderr(complaints.try_clone()?).process_group(0).spawn();
        let child = started.map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                Fault::new(Errno::NOENT, "this format needs qemu-img and qemu-nbd")
            }
            _ => Fault { detail: Some("cannot start qemu".into()), ..error.into() },
        })?;
        Ok(Self { child, complaints })
    }

    /// Waits for its end. A failure comes with what it said.
    fn finish(&mut self, limit: Limit<'_>) -> Result<()> {
        let started = Instant::now();
        let status = loop {
            match self.child.try_wait()? {
                Some(status) if status.success() => return Ok(()),
                Some(status) => break status,
                None => limit.check()?,
            }
            std::thread::sleep((started.elapsed() / 8).clamp(Duration::from_millis(1), net::TICK));
        };
        let words = String::from_utf8_lossy(&read_all(&self.complaints)?).into_owned();
        // qemu repeats its options, which say nothing to whoever did not write them.
        let line = words.lines().next().map(|line| match line.rsplit_once("': ") {
            Some((subject, reason)) if subject.contains("'driver=") => format!("qemu: {reason}"),
            _ => line.into(),
        });
        Err(Fault::new(Errno::IO, line.unwrap_or_else(|| format!("qemu ended with {status}"))))
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        // Only after a failure is it still running, and that failure is what gets reported.
        if self.finish(Limit::new(&Default::default(), Some(GRACE))).is_err() {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}

fn read_all(mut file: &File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Runs `qemu-img` and returns its output.
fn qemu_img(arguments: impl IntoIterator<Item = OsString>, limit: Limit<'_>) -> Result<Vec<u8>> {
    let (mut command, output) = (Command::new("qemu-img"), tempfile::tempfile()?);
    command.args(arguments).stdin(Stdio::null()).stdout(output.try_clone()?);
    Helper::start(command)?.finish(limit)?;
    read_all(&output)
}

/// Refuses an image that names other files unless that is allowed, and one that leaves a format to
/// be guessed in any case.
fn check_references(run: &Run<'_>, image: &Options) -> Result<()> {
    let allowed = run.options.allow_backing;
    let words = ["info", "--output=json"].into_iter().chain(allowed.then_some("--backing-chain"));
    let arguments = words.map(OsString::from).chain(image.arguments());
    let output = qemu_img(arguments, Limit::new(run.cancel, run.options.timeout))?;
    let info: Value = serde_json::from_str(&String::from_utf8_lossy(&output))
        .map_err(|error| Fault::new(Errno::PROTO, format!("qemu-img info: {error}")))?;
    let refuse = |why: String| Err(Cause::Refused(why).into());
    for layer in info.as_array().map_or(std::slice::from_ref(&info), Vec::as_slice) {
        let (backing, details) = (&layer["backing-filename"], &layer["format-specific"]["data"]);
        let extents = details["extents"].as_array().into_iter().flatten();
        let parts = extents.map(|extent| &extent["filename"]);
        let others = parts.filter(|name| **name != layer["filename"]);
        let mut named = [backing, &details["data-file"]].into_iter().chain(others);
        if let Some(other) = named.find_map(Value::as_str).filter(|_| !allowed) {
            return refuse(format!("it refers to {other:?}, which needs --allow-backing"));
        }
        if let Some(other) = backing.as_str().filter(|_| layer["backing-filename-format"].is_null())
        {
            return refuse(format!("it does not name the format of its backing file {other:?}"));
        }
    }
    Ok(())
}

/// A running `qemu-nbd`.
pub struct Qemu {
    helper: Helper,
    _socket_folder: TempDir,
}

impl Qemu {
    pub fn start(
        run: &Run<'_>,
        image: &Options,
        access: Access,
        name: &Path,
    ) -> run::Result<(Self, Connection)> {
        check_references(run, image).during(Operation::Open, name)?;
        let folder = private_folder(&std::env::temp_dir()).during(Operation::Open, name)?;
        let path = folder.path().join("socket");
        let listener = UnixListener::bind(&path).during(Operation::Listen, &path)?;
        let uri = Uri { address: Address::Unix(path), export: String::new(), tls: None };
        let remote = Remote::new(&uri, None, run.options.timeout, run.cancel)?;
        let limit = Limit::new(run.cancel, run.options.timeout);
        // With a client waiting before it starts, it ends however early this process is killed.
        let stream = net::connect(&uri.address, limit).during(Operation::Open, name)?;

        let mut command = Command::new("/bin/sh");
        command.args(["-c", ACTIVATE, "sh", "qemu-nbd", "--cache=writeback"]);
        command.arg(format!("--shared={MOST_LANES}")).args(image.arguments());
        command.arg(if access == Access::Read { "--read-only" } else { "--discard=unmap" });
        command.env_remove("LISTEN_FDNAMES").stdin(OwnedFd::from(listener)).stdout(Stdio::null());
        let mut helper = Helper::start(command).during(Operation::Open, name)?;
        let connection = remote.negotiate(stream, limit).map_err(|fault| match fault {
            _ if fault.is(Errno::CONNRESET) => helper.finish(limit).err().unwrap_or(fault),
            _ => fault,
        });
        Ok((Self { helper, _socket_folder: folder }, connection.during(Operation::Open, name)?))
    }

    /// Waits for it to close the image, once every connection has ended.
    pub fn finish(mut self, run: &Run<'_>) -> Result<()> {
        self.helper.finish(Limit::new(run.cancel, run.options.timeout))
    }
}

fn private_folder(parent: &Path) -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".offcopy-image-").permissions(Permissions::from_mode(0o700));
    builder.tempdir_in(parent).map_err(|error| match fs::metadata(parent) {
        Ok(_) => error.into(),
        Err(simpler) => simpler.into(),
    })
}

/// A new image in a folder beside its destination, because it has its full size from the start.
/// It has its final file name there, which some formats record.
pub struct Staged {
    pub path: PathBuf,
    _folder: TempDir,
}

impl Staged {
    pub fn create(
        run: &Run<'_>,
        name: &Path,
        format: Format,
        size: u64,
        mode: u32,
    ) -> Result<Self> {
        let name = std::path::absolute(name)?;
        let (parent, file_name) = name.parent().zip(name.file_name()).ok_or(Errno::ISDIR)?;
        let folder = private_folder(parent)?;
        let path = folder.path().join(file_name);
        let mut arguments = ["create", "-q", "-f", format.name()].map(OsString::from).to_vec();
        if format == Format::QCOW2 && run.options.allocated {
            arguments.extend(["-o".into(), "preallocation=falloc".into()]);
        }
        arguments.extend([path.clone().into(), size.to_string().into()]);
        qemu_img(arguments, Limit::new(run.cancel, None))?;
        let made = fs::metadata(&path)?.permissions().mode();
        // Some filesystems have no modes.
        let _ = fs::set_permissions(&path, Permissions::from_mode(made & mode));
        Ok(Self { path, _folder: folder })
    }

    /// Gives it its name, unless that belongs to anything but an empty file.
    pub fn publish(self, name: &Path) -> Result<()> {
        File::open(&self.path)?.sync_all()?;
        let staged = tempfile::TempPath::try_from_path(&self.path)?;
        let named = match is_empty_file(name) {
            true => staged.persist(name),
            false => staged.persist_noclobber(name),
        };
        Ok(named.map_err(|failure| failure.error)?)
    }
}

/// What `mktemp` leaves is no image in any format, so a new one may take its place.
pub fn is_empty_file(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.is_file() && found.len() == 0)
}
