//! `offcopy serve nbd`: serves a file or a block device until a signal ends it.

use std::path::PathBuf;

use clap::Args;
use offcopy_core::Error;
use offcopy_nbd::{Address, Listener, Server, ServerOptions};

use crate::console::{Console, describe};
use crate::shared::Shared;
use crate::{FAILURE, Invocation, MISUSE, signals, stdio};

const MORE: &str = "\
Without --socket or --listen, it takes its socket from systemd or from nbdcopy's [ ... ].
Whoever can connect can read and write the image, unless --tls-verify-peer checks them.
SIGINT or SIGTERM finishes the requests that have begun, flushes the image and ends the server.

Examples:
  offcopy serve nbd guest.raw --socket /run/guest.sock
  offcopy serve nbd /dev/vg0/guest --listen 10809 --read-only";

#[derive(Args)]
struct Arguments {
    /// The file or block device to serve, as raw bytes
    file: PathBuf,
    /// Listen on a Unix socket
    #[arg(long, value_name = "PATH", conflicts_with = "listen")]
    socket: Option<PathBuf>,
    /// Listen on PORT of 127.0.0.1, on HOST or on HOST:PORT; port 0 picks one and prints the URI
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
    /// Refuse every change
    #[arg(long, short)]
    read_only: bool,
    /// Require TLS, with server-cert.pem and server-key.pem from this directory
    #[arg(long, value_name = "DIR")]
    tls_certificates: Option<PathBuf>,
    /// Admit only clients with a certificate from the directory's ca-cert.pem
    #[arg(long, requires = "tls_certificates")]
    tls_verify_peer: bool,
}

pub fn define() -> clap::Command {
    Arguments::augment_args(clap::Command::new("nbd"))
        .about("Serve a file or a block device over NBD")
        .after_help(MORE)
}

pub fn run(invocation: Invocation) -> u8 {
    let arguments: Arguments = match invocation.parse(define()) {
        Ok(arguments) => arguments,
        Err(status) => return status,
    };
    let console = Console::new(&invocation, &Shared::default());
    let address = arguments.socket.clone().map(Address::Unix).or(arguments.listen.clone());
    // The passed descriptor is taken before anything else can be opened under its number.
    let served = match (address, Listener::activated()) {
        (Some(address), _) => serve(&arguments, &console, || Listener::bind(&address)),
        (None, Some(passed)) => serve(&arguments, &console, || passed),
        (None, None) => {
            console.complain("say where to listen, with --socket PATH or --listen ADDR");
            return MISUSE;
        }
    };
    served.inspect_err(|error| console.complain(&describe(error))).map_or(FAILURE, |()| 0)
}

/// The image is opened first, so that a socket appears only once clients can be served.
fn serve(
    arguments: &Arguments,
    console: &Console,
    listen: impl FnOnce() -> Result<Listener, Error>,
) -> Result<(), Error> {
    let options = ServerOptions::new()
        .read_only(arguments.read_only)
        .tls_certificates(arguments.tls_certificates.clone())
        .tls_verify_peer(arguments.tls_verify_peer);
    let server = Server::open(&arguments.file, &options)?;
    // Whoever sees the socket may send a signal at once.
    let cancel = signals::cancel_on_signals();
    let listener = listen()?;
    if let (Some(Address::Tcp(_, 0)), Some(bound)) = (&arguments.listen, listener.tcp_address()) {
        let scheme = if arguments.tls_certificates.is_some() { "nbds" } else { "nbd" };
        stdio::announce(&format!("{scheme}://{bound}")).unwrap_or_else(|it| console.complain(&it));
    }
    server.serve(&listener, cancel, &|error| console.complain(&describe(error)))
}
