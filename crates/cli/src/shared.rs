//! The flags that every command that moves data has.

use std::num::NonZeroUsize;

use offcopy_core::ExtraMounts;

use crate::flags::{Flag, Value, flag};

/// More threads than this only exhaust the system.
const MOST_JOBS: usize = 4096;
/// The engine starts no more threads than this for ranges.
const WIDEST_WINDOW: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Auto,
    Always,
    Never,
}

#[derive(Clone, Copy)]
pub enum Key {
    Jobs,
    Window,
    Progress,
    Stats,
    Json,
    Mounts,
}

pub const FLAGS: &[Flag<Key>] = &[
    flag(Key::Jobs, "j", "jobs", "Do N things at once, instead of adapting to the storage")
        .takes("N"),
    flag(Key::Window, "", "window", "Keep N ranges of large files in flight; 0 for no limit")
        .takes("N"),
    flag(Key::Progress, "", "progress", "Show progress: auto (on a terminal), always or never")
        .may_take("WHEN"),
    flag(Key::Stats, "", "stats", "Print a summary, with the way that the bytes took"),
    flag(Key::Json, "", "json", "Print the outcome as one JSON object"),
];

/// The flag of the commands that make or remove many names: `cp`, `mv`, `rm` and `sync`.
pub const MOUNTS: Flag<Key> = flag(Key::Mounts, "", "mounts", MOUNTS_HELP).takes("N");
pub const MOUNTS_HELP: &str =
    "Extra private mounts of an NFS share: auto (in new directories), never, or up to N anywhere";

/// The values of [`FLAGS`]. A clap command takes them with `#[command(flatten)]`.
#[derive(Clone, Debug, Default)]
pub struct Shared {
    pub jobs: Option<NonZeroUsize>,
    pub window: Option<NonZeroUsize>,
    pub progress: Option<When>,
    pub stats: bool,
    pub json: bool,
    pub mounts: ExtraMounts,
}

impl Shared {
    /// Takes one flag, or says what is wrong with its value.
    pub fn set(&mut self, key: Key, value: Option<&str>) -> Result<(), String> {
        match (key, value) {
            (Key::Jobs, value) => self.jobs = Some(parse_jobs(value.unwrap_or_default())?),
            (Key::Window, value) => self.window = Some(parse_window(value.unwrap_or_default())?),
            (Key::Progress, None | Some("always")) => self.progress = Some(When::Always),
            (Key::Progress, Some("auto")) => self.progress = Some(When::Auto),
            (Key::Progress, Some("never")) => self.progress = Some(When::Never),
            (Key::Progress, Some(other)) => {
                return Err(format!("--progress takes auto, always or never, not {other:?}"));
            }
            (Key::Stats, _) => self.stats = true,
            (Key::Json, _) => self.json = true,
            (Key::Mounts, value) => self.mounts = parse_mounts(value.unwrap_or_default())?,
        }
        Ok(())
    }
}

pub fn parse_jobs(value: &str) -> Result<NonZeroUsize, String> {
    let jobs = value.parse().ok().filter(|jobs: &NonZeroUsize| jobs.get() <= MOST_JOBS);
    jobs.ok_or_else(|| format!("the number of jobs must be from 1 to {MOST_JOBS}, not {value:?}"))
}

pub fn parse_mounts(value: &str) -> Result<ExtraMounts, String> {
    const MOST: usize = ExtraMounts::MAX;
    match (value, value.parse()) {
        ("auto", _) => Ok(ExtraMounts::Auto),
        ("never", _) | (_, Ok(0)) => Ok(ExtraMounts::Never),
        (_, Ok(most @ ..=MOST)) => Ok(ExtraMounts::UpTo(most)),
        _ => Err(format!("--mounts takes auto, never or a number up to {MOST}, not {value:?}")),
    }
}

pub fn parse_window(value: &str) -> Result<NonZeroUsize, String> {
    let ranges = value.parse().ok().filter(|&ranges| ranges <= WIDEST_WINDOW);
    let ranges = ranges.map(|ranges| NonZeroUsize::new(ranges).unwrap_or(NonZeroUsize::MAX));
    ranges.ok_or_else(|| {
        format!("the window must be from 1 to {WIDEST_WINDOW}, or 0 for no limit, not {value:?}")
    })
}

impl clap::FromArgMatches for Shared {
    fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        let mut shared = Self::default();
        shared.update_from_arg_matches(matches).map(|()| shared)
    }

    fn update_from_arg_matches(&mut self, matches: &clap::ArgMatches) -> Result<(), clap::Error> {
        let given = Some(clap::parser::ValueSource::CommandLine);
        for flag in FLAGS.iter().filter(|flag| matches.value_source(flag.id()) == given) {
            let value = match flag.value {
                Value::None => None,
                _ => matches.get_one::<String>(flag.id()).map(String::as_str),
            };
            let invalid = |why| clap::Error::raw(clap::error::ErrorKind::InvalidValue, why + "\n");
            self.set(flag.key, value).map_err(invalid)?;
        }
        Ok(())
    }
}

impl clap::Args for Shared {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(FLAGS.iter().map(|flag| flag.to_arg()))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}
