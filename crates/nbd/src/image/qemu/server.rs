//! A private `qemu-nbd`. It ends with its last connection, so it cannot outlive offcopy.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use offcopy_core::Operation;
use rustix::io::Errno;
use tempfile::TempDir;

use super::create::Compression;
use super::process::Process;
use super::spec::Spec;
use crate::client::{Connection, Remote};
use crate::disk::Access;
use crate::fault::{During, Result};
use crate::image::channel::MOST_CONNECTIONS;
use crate::image::run::{self, Run};
use crate::image::staging::private_directory;
use crate::net::{self, Deadline};
use crate::uri::{Address, Uri};

/// Hands standard input to a program as systemd hands over a socket. Only a process that is about
/// to become the program knows the number that `LISTEN_PID` must have.
const ACTIVATE: &str = r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null"#;

pub struct Qemu {
    process: Process,
    _socket_directory: TempDir,
}

impl Qemu {
    pub fn start(
        run: &Run<'_>,
        image: &Spec,
        access: Access,
        compression: Option<&Compression>,
        name: &Path,
    ) -> run::Result<(Self, Connection)> {
        let directory = private_directory(&std::env::temp_dir()).during(Operation::Open, name)?;
        let path = directory.path().join("socket");
        let listener = UnixListener::bind(&path).during(Operation::Listen, &path)?;
        let uri = Uri { address: Address::Unix(path), export: String::new(), tls: None };
        let mut remote = Remote::new(&uri, None, run.options.timeout, run.cancel)?;
        // qemu would name a large cluster as its minimum, which the protocol limits to 64 KiB.
        remote.asks_block_sizes = compression.is_none();
        let deadline = Deadline::new(run.cancel, run.options.timeout);
        // With a client waiting before it starts, it ends however early this process is killed.
        let stream = net::connect(&uri.address, deadline).during(Operation::Open, name)?;

        let mut command = Command::new("/bin/sh");
        command.args(["-c", ACTIVATE, "sh", "qemu-nbd", "--cache=writeback"]);
        command.arg(format!("--shared={MOST_CONNECTIONS}")).args(image.arguments());
        command.arg(if access == Access::Read { "--read-only" } else { "--discard=unmap" });
        command.env_remove("LISTEN_FDNAMES").stdin(OwnedFd::from(listener)).stdout(Stdio::null());
        let mut process = Process::start(command).during(Operation::Open, name)?;
        let connection = Connection::negotiate(&Arc::new(remote), stream, deadline).map_err(
            |fault| match fault {
                _ if fault.is(Errno::CONNRESET) => process.finish(deadline).err().unwrap_or(fault),
                _ => fault,
            },
        );
        let mut connection = connection.during(Operation::Open, name)?;
        if let Some(compression) = compression {
            compression.constrain(&mut connection.negotiated.sizes);
        }
        Ok((Self { process, _socket_directory: directory }, connection))
    }

    /// Waits for it to close the image, once every connection has ended.
    pub fn finish(mut self, run: &Run<'_>) -> Result<()> {
        self.process.finish(Deadline::new(run.cancel, run.options.timeout))
    }
}
