//! What every command starts from and ends with: its name, arguments and rank, and exit statuses.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use offcopy_team::{Payload, Team};

use crate::describe::describe_io;
use crate::far::{Ends, Place};
use crate::lists::{self, ReadList};
use crate::quote::quoted;
use crate::{far, stdio, suggestions};

/// The exit status of a failure.
pub const FAILURE: u8 = 1;
/// The exit status of a command line that makes no sense, except where GNU's differs.
pub const MISUSE: u8 = 2;

/// One way of running a command.
pub struct Invocation {
    /// What messages call it: `offcopy cp`, or `cp` when it runs through a link.
    pub program: String,
    /// Whether it runs through a link that has another tool's name.
    pub linked: bool,
    pub arguments: Vec<OsString>,
    /// Set if this process is one of several that run the command together.
    pub rank: Option<Rank>,
}

impl Invocation {
    /// Parses with clap. The error is the exit status, after the help or the complaint is printed.
    pub fn parse<T: clap::FromArgMatches>(&self, definition: clap::Command) -> Result<T, u8> {
        self.parse_advising(definition, &|_| None)
    }

    /// The same, with what `advise` has to say about an unknown flag.
    pub fn parse_advising<T: clap::FromArgMatches>(
        &self,
        definition: clap::Command,
        advise: &dyn Fn(&str) -> Option<String>,
    ) -> Result<T, u8> {
        let mut definition = definition.no_binary_name(true).bin_name(&self.program);
        let matches = definition.try_get_matches_from_mut(&self.arguments);
        let parsed = matches.and_then(|matches| T::from_arg_matches(&matches));
        parsed.map_err(|error| explain(&suggestions::mend(error, advise)))
    }

    /// Finds out where the operands are, and prints any warnings. The error means that it has also
    /// said why they cannot be used.
    pub fn ends(&self, operands: [&Path; 2]) -> Result<Ends, ()> {
        // The leader decides for all ranks.
        if self.follows() {
            return Ok(Ends::Local);
        }
        let say = |text: &str| stdio::say(&format!("{}: {text}\n", self.program));
        let refuse =
            |operand: &Path, why: &str| say(&format!("cannot use {}: {why}", quoted(operand)));
        let locate = |operand: &Path| {
            let place = far::locate(operand);
            match place {
                Ok(Place::Local(warning)) => {
                    warning.iter().for_each(|text| say(&format!("warning: {text}")));
                    Ok(Place::Local(None))
                }
                // The program for ranks is built without buckets.
                _ if self.rank.is_some()
                    && (place.is_ok() || far::bucket_in(operand).is_some()) =>
                {
                    refuse(
                        operand,
                        "it names another host or a bucket, and ranks cannot reach one",
                    );
                    Err(())
                }
                _ => place.map_err(|why| refuse(operand, &why)),
            }
        };
        Ends::of([locate(operands[0])?, locate(operands[1])?], operands)
            .map_err(|why| refuse(operands[1], &why))
    }
}

/// Prints clap's help or complaint, and returns the status that goes with it.
pub fn explain(error: &clap::Error) -> u8 {
    if error.use_stderr() {
        // With standard error gone there is nowhere left to complain.
        let _ = error.print();
        return MISUSE;
    }
    let Err(error) = stdio::check_stdout().and_then(|()| error.print()) else { return 0 };
    stdio::say(&format!("offcopy: write error: {}\n", describe_io(&error)));
    FAILURE
}

/// This process's part in a command that several run together.
pub struct Rank {
    pub team: Arc<Team>,
    /// Whether the leader has started the other ranks.
    pub started: Arc<AtomicBool>,
}

impl Invocation {
    /// Whether this is a rank other than the leader.
    pub fn follows(&self) -> bool {
        self.rank.as_ref().is_some_and(|rank| !rank.team.is_leader())
    }

    /// Starts the other ranks, once the command is sure to run its job, and gives each the
    /// leader's `decided` in place of its own.
    pub fn start_ranks<T: Payload>(&self, decided: T) -> T {
        let Some(Rank { team, started }) = &self.rank else { return decided };
        started.store(true, Relaxed);
        if team.is_leader() {
            team.broadcast(Some(true));
        }
        team.broadcast(Some(decided))
    }

    /// [Starts](Self::start_ranks) the other ranks with the leader's sources and destinations.
    pub fn share_pairs(&self, pairs: Vec<(PathBuf, PathBuf)>) -> Vec<(PathBuf, PathBuf)> {
        // As paths, serde would refuse those that are not UTF-8.
        let pairs: Vec<(OsString, OsString)> =
            pairs.into_iter().map(|(from, to)| (from.into(), to.into())).collect();
        self.start_ranks(pairs).into_iter().map(|(from, to)| (from.into(), to.into())).collect()
    }

    /// Runs `resolve` and [starts](Self::start_ranks) the other ranks with the lists that it read, since
    /// they have neither the leader's standard input nor its local files.
    pub fn with_lists<T>(
        &self,
        resolve: impl FnOnce(ReadList<'_>) -> Result<T, String>,
    ) -> Result<T, String> {
        if self.rank.is_none() {
            return resolve(&mut lists::read);
        }
        if self.follows() {
            let mut lists = self.start_ranks(Vec::new()).into_iter();
            return resolve(&mut |_| Ok(lists.next().unwrap_or_default()));
        }
        let mut seen = Vec::new();
        let resolved =
            resolve(&mut |path| lists::read(path).inspect(|list| seen.push(list.clone())));
        resolved.inspect(|_| _ = self.start_ranks(seen))
    }

    /// Keeps the leader from deciding by what it cached before another rank changed this path.
    pub fn refresh(&self, path: &Path) {
        self.rank
            .iter()
            .filter(|rank| rank.team.is_leader())
            .for_each(|rank| rank.team.refresh(path));
    }

    /// Fails if the command line `asks` for questions that nobody could answer.
    pub fn refuse_questions(&self, asks: bool) -> Result<(), String> {
        match asks && self.rank.is_some() {
            true => Err("interactive options cannot be used across ranks".into()),
            false => Ok(()),
        }
    }
}
