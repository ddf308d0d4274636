//! The flags that say how another host is reached.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use offcopy_remote::{Host, Ssh};

use crate::quote::quoted;

const DEFAULT_TIMEOUT: u64 = 60;
/// The far end says twice a second that it is there.
const SHORTEST_TIMEOUT: u64 = 2;

static IS_OWN_BINARY: AtomicBool = AtomicBool::new(false);

/// Says that this process is offcopy's own binary, which another host can run, and not Python.
pub fn allow_upload() {
    IS_OWN_BINARY.store(true, Relaxed);
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Another host")]
pub struct Reach {
    /// Log in with this command [default: $RSYNC_RSH, or ssh]
    #[arg(short = 'e', long, value_name = "COMMAND")]
    pub rsh: Option<OsString>,
    /// Run this as offcopy there, such as 'sudo offcopy'
    #[arg(long, value_name = "COMMAND")]
    pub remote_path: Option<String>,
    /// Do not send this program to a host that has no offcopy
    #[arg(long)]
    pub no_upload: bool,
    /// Give up a connection, also to a bucket, that is silent for so long; 0 for never [default: 60]
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<u64>,
}

impl Reach {
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(match self.timeout.unwrap_or(DEFAULT_TIMEOUT) {
            0 => u32::MAX.into(),
            seconds => seconds.clamp(SHORTEST_TIMEOUT, u32::MAX.into()),
        })
    }

    /// `say` gets the notice that the binary was sent. The error is a message.
    pub fn ssh<'a>(&self, host: &Host, say: impl Fn(&str) + 'a) -> Result<Ssh<'a>, String> {
        let from_environment = || std::env::var_os("RSYNC_RSH").filter(|it| !it.is_empty());
        let command = self.rsh.clone().or_else(from_environment).unwrap_or("ssh".into());
        let words = shlex::bytes::split(command.as_bytes())
            .ok_or_else(|| format!("the remote shell {} has an open quote", quoted(&command)))?;
        let notice =
            format!("notice: {host} had no offcopy, and now has this one in its ~/.cache/offcopy");
        Ok(Ssh {
            host: host.clone(),
            rsh: words.into_iter().map(OsString::from_vec).collect(),
            remote_path: self.remote_path.clone(),
            upload: (IS_OWN_BINARY.load(Relaxed) && !self.no_upload)
                .then(|| "/proc/self/exe".into()),
            needs_no_helper: false,
            timeout: self.timeout(),
            on_upload: Box::new(move || say(&crate::quote::harmless(&notice))),
        })
    }
}
