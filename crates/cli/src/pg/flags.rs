//! The command line of `offcopy pg`.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args, Parser};
use offcopy_core::Reflink;
use offcopy_pg::{BranchOptions, Connection, Error};

use crate::shared::Shared;
use crate::time;

/// Branch PostgreSQL clusters and clone databases, sharing their blocks
///
/// A branch is an independent, writable copy of a whole cluster. It lies on its source's disk, so
/// it is not a backup. Run by root, these commands act as the cluster's owner.
#[derive(Parser)]
#[command(arg_required_else_help = true)]
pub enum Action {
    /// Copy a running or stopped cluster, start the copy, and print its URI
    #[command(after_help = "Example:\n  \
        uri=$(offcopy pg branch /var/lib/postgresql/15/main /var/lib/postgresql/trial)\n  \
        psql \"$uri\"\n  \
        offcopy pg drop /var/lib/postgresql/trial")]
    Branch(Branch),
    /// Run a command on a branch of its own, and drop the branch when the command ends
    #[command(after_help = "The command gets DATABASE_URL and the PG* variables, and its exit \
        status is passed on. Under sudo it runs as the caller, and connects through a free port.\n\n\
        Example:\n  \
        sudo offcopy pg run /var/lib/postgresql/15/main -d shop --role tests -- ./run-tests")]
    Run(Run),
    /// Copy one idle database inside a cluster
    #[command(disable_help_flag = true)]
    Clone(Clone),
    /// List the branches in a directory
    List {
        /// Directories that hold branches, or branches themselves
        #[arg(value_name = "DIR", default_value = ".")]
        directories: Vec<PathBuf>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Start a branch, and print its URI
    Start {
        #[arg(value_name = "BRANCH_DIR", help = BRANCH)]
        directory: PathBuf,
        /// From now on, also listen on this port of 127.0.0.1; 0 picks a free one
        #[arg(long, value_parser = parse_own_port)]
        port: Option<u16>,
        /// From now on, listen on this IP address instead, and give a URI for TCP
        #[arg(long, value_name = "ADDR", value_parser = parse_address)]
        listen: Option<IpAddr>,
    },
    /// Disconnect a branch's clients and shut it down
    Stop {
        #[arg(value_name = "BRANCH_DIR", help = BRANCH)]
        directory: PathBuf,
    },
    /// Replace a branch's data with what its source holds now, and print its URI
    Reset(Reset),
    /// End branches and remove their directories
    Drop {
        #[arg(value_name = "BRANCH_DIR", required = true, help = BRANCH)]
        directories: Vec<PathBuf>,
        /// Pass over a directory that does not exist
        #[arg(long)]
        if_exists: bool,
    },
    /// Drop the branches that have expired, and those of runs that were killed
    Prune(Prune),
}

impl Action {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Branch(_) => "branch",
            Self::Run(_) => "run",
            Self::Clone(_) => "clone",
            Self::List { .. } => "list",
            Self::Start { .. } => "start",
            Self::Stop { .. } => "stop",
            Self::Reset(_) => "reset",
            Self::Drop { .. } => "drop",
            Self::Prune(_) => "prune",
        }
    }

    pub fn shared(&self) -> Shared {
        match self {
            Self::Branch(Branch { shared, .. })
            | Self::Run(Run { shared, .. })
            | Self::Clone(Clone { shared, .. })
            | Self::Reset(Reset { shared, .. }) => shared.clone(),
            _ => Shared::default(),
        }
    }

    /// Finds the misuse that clap must not, because its complaint would repeat a password.
    pub fn check(&self) -> Result<(), Error> {
        match self {
            Self::Branch(Branch { setup, .. }) | Self::Run(Run { setup, .. }) => {
                setup.apply_to(BranchOptions::new()).and(setup.login.given()).map(drop)
            }
            Self::Clone(Clone { login, .. }) | Self::Reset(Reset { login, .. }) => {
                login.given().map(drop)
            }
            _ => Ok(()),
        }
    }
}

const BRANCH: &str = "A directory that `offcopy pg branch` made";

const SOURCE: &str = "A data directory, the directory of its postgresql.conf, or another branch";

#[derive(Args)]
pub struct Branch {
    #[arg(value_name = "SOURCE_DATADIR", help = SOURCE)]
    pub source: PathBuf,
    /// A new or empty directory; on the source's filesystem, it shares the source's blocks
    #[arg(value_name = "BRANCH_DIR")]
    pub directory: PathBuf,
    /// Leave the branch shut down
    #[arg(long)]
    pub no_start: bool,
    /// Let `offcopy pg prune` drop the branch after TIME, such as 90m, 12h or 7d
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    pub expire: Option<Duration>,
    #[command(flatten)]
    pub setup: Setup,
    #[command(flatten)]
    pub shared: Shared,
}

#[derive(Args)]
pub struct Run {
    #[arg(value_name = "SOURCE_DATADIR", help = SOURCE)]
    pub source: PathBuf,
    /// The program to run, and its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
    /// Make the branch in DIR, instead of beside the source
    #[arg(long = "in", value_name = "DIR")]
    pub parent: Option<PathBuf>,
    #[command(flatten)]
    pub setup: Setup,
    #[command(flatten)]
    pub shared: Shared,
}

#[derive(Args)]
pub struct Reset {
    #[arg(value_name = "BRANCH_DIR", help = BRANCH)]
    pub directory: PathBuf,
    /// From now on, run this file in place of the one that the branch was made with
    #[arg(long, value_name = "FILE.sql")]
    pub init: Option<PathBuf>,
    #[command(flatten)]
    pub login: Login,
    #[command(flatten)]
    pub shared: Shared,
}

#[derive(Args)]
pub struct Prune {
    /// Directories that hold branches, or branches themselves
    #[arg(value_name = "DIR", default_value = ".")]
    pub directories: Vec<PathBuf>,
    /// Only print what would be dropped
    #[arg(short = 'n', long)]
    pub dry_run: bool,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

// The flags that `branch` and `run` have in common.
#[derive(Args)]
pub struct Setup {
    /// Also listen on this port of 127.0.0.1, where roles need their passwords; 0 picks a free
    /// one, and gives a URI for TCP with a fresh password
    // Without -p, which beside -d and -U would read as the source's port.
    #[arg(long, value_parser = parse_own_port)]
    pub port: Option<u16>,
    /// Listen on this IP address instead, as containers need, and give a URI for TCP
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub listen: Option<IpAddr>,
    /// Hand out this role, which is no superuser, with a fresh password; a new one is made the
    /// owner of the database
    #[arg(long, value_name = "NAME")]
    pub role: Option<String>,
    /// Have psql run this file before anyone can connect, and again on a reset
    #[arg(long, value_name = "FILE.sql")]
    pub init: Option<PathBuf>,
    /// Take the postgres program from DIR, instead of looking for the source's version
    #[arg(long, value_name = "DIR")]
    pub bindir: Option<PathBuf>,
    /// Give a server setting a value; may be repeated
    #[arg(short = 'c', long = "set", value_name = "NAME=VALUE", value_parser = parse_setting)]
    pub settings: Vec<(String, String)>,
    /// Load the source's preloaded libraries, whose background jobs may reach other servers
    #[arg(long)]
    pub preload: bool,
    /// Keep copies of the tablespaces on DIR's filesystem in DIR; may be repeated
    #[arg(long, value_name = "DIR")]
    pub tablespace_dir: Vec<PathBuf>,
    #[command(flatten)]
    pub sharing: Sharing,
    #[command(flatten)]
    pub login: Login,
}

impl Setup {
    /// Adds what the flags say, except what takes reading a file or the environment.
    pub fn apply_to(&self, options: BranchOptions) -> Result<BranchOptions, Error> {
        let options = self.role.iter().try_fold(options, |options, name| options.role(name))?;
        let options = options
            .port(self.port.and_then(NonZeroU16::new))
            .any_port(self.port == Some(0))
            .listen(self.listen)
            .bindir(self.bindir.clone())
            .reflink(self.sharing.reflink)
            .preload(self.preload);
        let options = self.tablespace_dir.iter().fold(options, BranchOptions::tablespace_directory);
        self.settings.iter().try_fold(options, |options, (name, value)| options.set(name, value))
    }
}

#[derive(Args)]
pub struct Clone {
    /// The database to copy; nobody may be connected to it
    pub template: String,
    /// The name of the copy
    pub new: String,
    /// Give the copy to this role
    #[arg(short = 'O', long, value_name = "ROLE")]
    pub owner: Option<String>,
    /// Where the server's files are, if it sees them elsewhere, as it does in a container
    #[arg(short = 'D', long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    #[command(flatten)]
    pub sharing: Sharing,
    /// The server's host, or the directory of its socket
    #[arg(short, long)]
    pub host: Option<String>,
    /// The server's port
    #[arg(short, long, value_parser = parse_port)]
    pub port: Option<NonZeroU16>,
    #[command(flatten)]
    pub login: Login,
    #[command(flatten)]
    pub shared: Shared,
    /// Print help
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
}

#[derive(Args)]
pub struct Sharing {
    /// Share blocks where that works, always (or fail), or never
    #[arg(long, value_name = "WHEN", num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "auto", default_missing_value = "always", value_parser = reflink())]
    pub reflink: Reflink,
}

#[derive(Args)]
pub struct Login {
    /// Connect to this database, URI or key=value list; the PG* variables and ~/.pgpass fill gaps
    #[arg(short, long, value_name = "CONNECTION")]
    pub dbname: Option<String>,
    /// Connect as this role
    #[arg(short = 'U', long, value_name = "ROLE")]
    pub username: Option<String>,
}

impl Login {
    /// What the flags say, without the environment.
    pub fn given(&self) -> Result<Connection, Error> {
        let connection = Connection::parse(self.dbname.as_deref().unwrap_or_default())?;
        connection.set("user", self.username.as_deref().unwrap_or_default())
    }
}

fn reflink() -> impl TypedValueParser<Value = Reflink> {
    PossibleValuesParser::new(["auto", "always", "never"]).map(|when| match &*when {
        "always" => Reflink::Always,
        "never" => Reflink::Never,
        _ => Reflink::Auto,
    })
}

fn parse_port(text: &str) -> Result<NonZeroU16, &'static str> {
    text.parse().or(Err("a port is a number from 1 to 65535"))
}

fn parse_own_port(text: &str) -> Result<u16, &'static str> {
    text.parse().or(Err("a port is a number from 1 to 65535, or 0 for a free one"))
}

fn parse_address(text: &str) -> Result<IpAddr, &'static str> {
    match text {
        "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
        "*" => Ok(Ipv4Addr::UNSPECIFIED.into()),
        _ => text.parse().or(Err("expected an IP address of this machine, or 0.0.0.0 for all")),
    }
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("a setting is written NAME=VALUE")?;
    Ok((name.trim().into(), value.trim().into()))
}
