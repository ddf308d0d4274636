//! The command line of `offcopy pg`.

use std::num::NonZeroU16;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args, Parser};
use offcopy_core::Reflink;
use offcopy_pg::{BranchOptions, Connection, Error};

use crate::shared::Shared;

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
    /// Copy one idle database inside a cluster
    #[command(disable_help_flag = true)]
    Clone(Clone),
    /// List the branches in a folder
    List {
        /// Folders that hold branches, or branches themselves
        #[arg(value_name = "DIR", default_value = ".")]
        folders: Vec<PathBuf>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Start a branch, and print its URI
    Start {
        #[arg(value_name = "BRANCH_DIR", help = BRANCH)]
        folder: PathBuf,
        /// From now on, also listen on this port of 127.0.0.1
        #[arg(long, value_parser = parse_port)]
        port: Option<NonZeroU16>,
    },
    /// Disconnect a branch's clients and shut it down
    Stop {
        #[arg(value_name = "BRANCH_DIR", help = BRANCH)]
        folder: PathBuf,
    },
    /// Replace a branch's data with what its source holds now, and print its URI
    Reset {
        #[arg(value_name = "BRANCH_DIR", help = BRANCH)]
        folder: PathBuf,
        #[command(flatten)]
        login: Login,
        #[command(flatten)]
        shared: Shared,
    },
    /// End branches and remove their folders
    Drop {
        #[arg(value_name = "BRANCH_DIR", required = true, help = BRANCH)]
        folders: Vec<PathBuf>,
        /// Pass over a folder that does not exist
        #[arg(long)]
        if_exists: bool,
    },
}

impl Action {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Branch(_) => "branch",
            Self::Clone(_) => "clone",
            Self::List { .. } => "list",
            Self::Start { .. } => "start",
            Self::Stop { .. } => "stop",
            Self::Reset { .. } => "reset",
            Self::Drop { .. } => "drop",
        }
    }

    /// Finds the misuse that clap must not, because its complaint would repeat a password.
    pub fn check(&self) -> Result<(), Error> {
        match self {
            Self::Branch(flags) => flags.options().and(flags.login.given()).map(drop),
            Self::Clone(Clone { login, .. }) | Self::Reset { login, .. } => login.given().map(drop),
            _ => Ok(()),
        }
    }
}

const BRANCH: &str = "A folder that `offcopy pg branch` made";

#[derive(Args)]
pub struct Branch {
    /// A data directory, the folder of its postgresql.conf, or another branch
    #[arg(value_name = "SOURCE_DATADIR")]
    pub source: PathBuf,
    /// A new or empty folder; on the source's filesystem, it shares the source's blocks
    #[arg(value_name = "BRANCH_DIR")]
    pub folder: PathBuf,
    /// Also listen on this port of 127.0.0.1, where roles need their passwords
    // Without -p, which beside -d and -U would read as the source's port.
    #[arg(long, value_parser = parse_port)]
    pub port: Option<NonZeroU16>,
    /// Leave the branch shut down
    #[arg(long)]
    pub no_start: bool,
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
    #[command(flatten)]
    pub shared: Shared,
}

impl Branch {
    /// What the flags say, without the connection.
    pub fn options(&self) -> Result<BranchOptions, Error> {
        let options = BranchOptions::new()
            .port(self.port)
            .start(!self.no_start)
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
    /// The server's host, or the folder of its socket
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

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("a setting is written NAME=VALUE")?;
    Ok((name.trim().into(), value.trim().into()))
}
