//! `offcopy serve s3`: an S3 gateway over a directory.

mod access_log;
mod outlet;
mod reload;

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{CommandFactory, Parser};
use offcopy_s3::{Error, ErrorKind, Event, Gateway, GatewayOptions};

use crate::console::{Console, describe_io};
use crate::quote::{harmless, quoted};
use crate::shared::Shared;
use crate::{FAILURE, Invocation, MISUSE, signals, stdio};
use access_log::AccessLog;
use outlet::Outlet;

const MORE: &str = "\
A TIME is a number with s, m, h or d, such as 90s or 7d.
GET /_health and /_metrics need no keys.
SIGINT or SIGTERM lets running requests finish and ends the server.
The keys and the certificate are read again when they change, and on SIGUSR1.

A file for --keys has an entry like this for each key:
  [[key]]
  access = \"app\"
  secret = \"app-secret-1\"
  allow = { \"logs/app/\" = \"read-write\", \"audit\" = \"append\", \"site\" = \"read\" }
  user = \"app\"   # optional, as root: files are accessed and made as this user

Examples:
  export ROOT_ACCESS_KEY_ID=me ROOT_SECRET_ACCESS_KEY=change-me
  offcopy serve s3 /srv/s3
  offcopy serve s3 /srv/s3 --listen 0.0.0.0:443 --cert chain.pem --key key.pem
  offcopy serve s3 /srv/s3 --keys keys.toml --public site --cors https://app.example.com";

const PORT: u16 = 7070;

/// Serve a directory over S3: its directories are buckets, and their files are objects
#[derive(Parser)]
#[command(after_help = MORE)]
struct Flags {
    /// The directory to serve
    root: PathBuf,

    /// Listen on PORT of 127.0.0.1, on HOST or on HOST:PORT; port 0 picks one and prints the URL
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7070", value_parser = address)]
    listen: SocketAddr,

    /// The access key that clients must have
    #[arg(long, value_name = "KEY", env = "ROOT_ACCESS_KEY_ID", hide_env_values = true)]
    access: Option<String>,

    /// The secret key; other users can read a command line, so prefer the variable
    #[arg(
        long,
        env = "ROOT_SECRET_ACCESS_KEY",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    secret: Option<String>,

    /// Accept the keys in this TOML file, each with its rights; --access is then optional
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,

    /// Let anyone read and list this, without a key; may be repeated
    #[arg(long, value_name = "BUCKET[/PREFIX]")]
    public: Vec<String>,

    /// Let browser pages from this origin use the gateway; may have one *, and be repeated
    #[arg(long, value_name = "ORIGIN")]
    cors: Vec<String>,

    /// The gateway's host name, so that BUCKET.NAME reaches a bucket; may be repeated
    #[arg(long, value_name = "NAME")]
    domain: Vec<String>,

    /// Speak TLS, with the certificate chain in this PEM file
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,

    /// The region that buckets are in
    #[arg(long, value_name = "NAME", default_value = "us-east-1")]
    region: String,

    /// The mode of new files, in octal [default: 666 less the umask]
    #[arg(long, value_name = "MODE", value_parser = mode)]
    file_mode: Option<u32>,

    /// The mode of new buckets and directories [default: 777 less the umask]
    #[arg(long, value_name = "MODE", value_parser = mode)]
    dir_mode: Option<u32>,

    /// Refuse every change, and write nothing to ROOT
    #[arg(long, short)]
    read_only: bool,

    /// Acknowledge writes before they are on stable storage; a power cut may lose them
    #[arg(long)]
    no_fsync: bool,

    /// Abort multipart uploads that get no new part for this long [default: never]
    #[arg(long, value_name = "TIME", value_parser = crate::time::parse)]
    expire_uploads: Option<Duration>,

    /// Close a connection that stalls for this long
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = crate::time::parse)]
    idle_timeout: Duration,

    /// Refuse connections beyond this many
    #[arg(long, value_name = "N", default_value = "512")]
    max_connections: NonZeroUsize,

    /// Append a line of JSON for each request to FILE; - is standard output
    #[arg(long, value_name = "FILE")]
    access_log: Option<PathBuf>,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = match text.strip_prefix(':').unwrap_or(text) {
        port if port.bytes().all(|byte| byte.is_ascii_digit()) => {
            format!("127.0.0.1:{port}").to_socket_addrs()
        }
        _ => text.to_socket_addrs().or_else(|_| format!("{text}:{PORT}").to_socket_addrs()),
    };
    let found = found.ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| "expected a port, a host or both, such as 7070 or [::]:7070".into())
}

fn mode(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text, 8).map_err(|_| "expected an octal mode, such as 640")
}

impl Flags {
    fn options(&self) -> Result<GatewayOptions, String> {
        // A file of variables that was saved on Windows leaves a carriage return on each.
        let [access, secret] = [&self.access, &self.secret]
            .map(|key| key.as_deref().unwrap_or_default().trim_end_matches(['\r', '\n']));
        let pair = || GatewayOptions::new(&self.root, access, secret);
        let options = match (access.is_empty(), secret.is_empty(), &self.keys) {
            (false, false, None) => pair(),
            (false, false, Some(file)) => pair().key_file(file),
            (true, true, Some(file)) => GatewayOptions::with_key_file(&self.root, file),
            (_, _, Some(_)) => return Err("give both --access and --secret, or neither".into()),
            (_, _, None) => {
                return Err("keys are required: give --access and --secret, or set \
                            ROOT_ACCESS_KEY_ID and ROOT_SECRET_ACCESS_KEY, or give --keys"
                    .into());
            }
        };
        let options = self.public.iter().fold(options, |options, place| options.public(place));
        let options = self.cors.iter().fold(options, |options, origin| options.cors(origin));
        let options = self.domain.iter().fold(options, |options, name| options.domain(name));
        let mut options = options
            .reload_on(reload::on_sigusr1())
            .listen(self.listen)
            .region(&self.region)
            .file_mode(self.file_mode)
            .directory_mode(self.dir_mode)
            .read_only(self.read_only)
            .durable(!self.no_fsync)
            .expire_uploads(self.expire_uploads)
            .idle_timeout(self.idle_timeout)
            .max_connections(self.max_connections);
        if let Some((certificate, key)) = self.cert.as_ref().zip(self.key.as_ref()) {
            options = options.tls(certificate, key);
        }
        Ok(options)
    }
}

pub fn define() -> clap::Command {
    Flags::command()
}

pub fn run(invocation: Invocation) -> u8 {
    let flags: Flags = match invocation.parse(define()) {
        Ok(flags) => flags,
        Err(status) => return status,
    };
    let console = Console::new(&invocation, &Shared::default());
    let served = serve(&flags, &invocation.program);
    served.err().map_or(0, |(status, message)| {
        console.complain(&message);
        status
    })
}

/// Fails with an exit status and a message.
fn serve(flags: &Flags, program: &str) -> Result<(), (u8, String)> {
    let failed = |error: Error| {
        let status = if error.kind() == ErrorKind::Options { MISUSE } else { FAILURE };
        let mut message = error.to_string();
        if let Some(path) = error.path() {
            // Paths are quoted as in every other command.
            message = message.replacen(&format!("{path:?}"), &quoted(path), 1);
        }
        (status, message)
    };
    let options = flags.options().map_err(|message| (MISUSE, message))?;
    let gateway = Gateway::bind(&options).map_err(failed)?;
    let open = |path: &Path| {
        let failed = |error| format!("cannot open {}: {}", quoted(path), describe_io(&error));
        AccessLog::open(path).map_err(|error| (FAILURE, failed(error)))
    };
    let log = flags.access_log.as_deref().map(open).transpose()?;
    let stderr = io::stderr().as_fd().try_clone_to_owned().and_then(|fd| Outlet::new(fd.into()));
    let failure = |error| format!("cannot start the thread for messages: {}", describe_io(&error));
    let stderr = stderr.map_err(|error| (FAILURE, failure(error)))?;
    // There is nowhere to report that this fails.
    let say = |message: &str| _ = stderr.write(format!("{program}: {}\n", harmless(message)));
    if flags.listen.port() == 0 {
        let scheme = if flags.cert.is_some() { "https" } else { "http" };
        stdio::announce(&format!("{scheme}://{}", gateway.address())).unwrap_or_else(|it| say(&it));
    }
    let served = gateway.serve(signals::cancel_on_signals(), |event| match event {
        Event::Warning(warning) => say(&format!("warning: {warning}")),
        Event::Reloaded(path) => say(&format!("read {} again", quoted(path))),
        Event::Answered(request) => {
            if let Some(Err(cause)) = log.as_ref().map(|log| log.write(request)) {
                say(&format!("cannot write the access log: {cause}"));
            }
            // A failure of the storage is the operator's business; a client's mistake is not.
            if let (500 | 507, Some(message)) = (request.status, request.message) {
                say(&format!("{} {}: {message}", request.method, request.path));
            }
        }
        _ => {}
    });
    log.iter().for_each(AccessLog::finish);
    stderr.finish();
    served.map_err(failed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_port_a_host_or_both() {
        let loopback = [("80", "127.0.0.1:80"), (":80", "127.0.0.1:80"), ("[::1]:80", "[::1]:80")];
        let hosts = [("127.0.0.2", "127.0.0.2:7070"), ("[::1]", "[::1]:7070")];
        for (text, meant) in loopback.into_iter().chain(hosts) {
            assert_eq!(address(text).unwrap().to_string(), meant);
        }
        assert!(address("").is_err() && address("70000").is_err());
    }
}
