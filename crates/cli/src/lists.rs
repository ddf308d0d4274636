//! Lists of patterns and paths that users keep in files, and the flags that name them.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::{ArgAction, ArgMatches, value_parser};
use offcopy_core::unstable::lines::{decode, entries};
use offcopy_core::{Cause, Error, Filter, Operation, Selection};
use serde::{Deserialize, Serialize};

use crate::describe::{describe, describe_io};
use crate::flags::{Flag, flag};
use crate::quote::quoted;

/// Room for tens of millions of paths, and a quick end if the list is `/dev/zero` or a disk image.
const LONGEST_LIST: u64 = 1 << 30;

/// What a flag that gives a rule does with its value.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RuleKind {
    Exclude,
    Include,
    ExcludeFrom,
    IncludeFrom,
    Filter,
    /// `-F`, which has no value.
    RsyncFilterFiles,
}

const RULE_FLAGS: [Flag<RuleKind>; 6] = [
    flag(
        RuleKind::Exclude,
        "",
        "exclude",
        "Leave out what matches, unless an earlier rule includes it",
    )
    .takes("PATTERN"),
    flag(RuleKind::Include, "", "include", "Take what matches, unless an earlier rule excludes it")
        .takes("PATTERN"),
    flag(
        RuleKind::ExcludeFrom,
        "",
        "exclude-from",
        "Read patterns to exclude from FILE, or standard input if -",
    )
    .takes("FILE"),
    flag(
        RuleKind::IncludeFrom,
        "",
        "include-from",
        "Read patterns to include from FILE, or standard input if -",
    )
    .takes("FILE"),
    flag(
        RuleKind::Filter,
        "f",
        "filter",
        "Add one of rsync's rules, such as 'protect *.log' or 'merge FILE'",
    )
    .takes("RULE"),
    flag(
        RuleKind::RsyncFilterFiles,
        "F",
        "",
        "Obey .rsync-filter files; given twice, also leave them out",
    ),
];

pub type ReadList<'a> = &'a mut dyn FnMut(&Path) -> io::Result<Vec<u8>>;

/// The rules of a command line in their order, and its list of paths. A command takes them with
/// `#[command(flatten)]`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    rules: Vec<(RuleKind, OsString)>,
    #[serde(skip)]
    pub files_from: Option<PathBuf>,
    #[serde(skip)]
    pub recursive: bool,
    pub from0: bool,
}

impl clap::Args for Rules {
    fn augment_args(command: clap::Command) -> clap::Command {
        let rules = RULE_FLAGS.map(|flag| {
            let arg = flag.to_arg().action(ArgAction::Append).value_parser(value_parser!(OsString));
            match flag.key {
                RuleKind::RsyncFilterFiles => arg.num_args(0).default_missing_value(""),
                RuleKind::ExcludeFrom | RuleKind::IncludeFrom => arg,
                _ => arg.allow_hyphen_values(true),
            }
        });
        let files_from =
            flag((), "", "files-from", "Take only the paths in FILE, or in standard input if -");
        let others = [
            files_from.takes("FILE").to_arg().value_parser(value_parser!(PathBuf)),
            flag(
                (),
                "r",
                "recursive",
                "Let a directory in --files-from stand for everything below it",
            )
            .to_arg(),
            flag((), "0", "from0", "Entries in lists end with a NUL, not a new line").to_arg(),
        ];
        command
            .next_help_heading("Filters (the first rule that matches decides)")
            .args(rules)
            .args(others)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Rules {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut indexed = Vec::new();
        for flag in RULE_FLAGS {
            let values = matches.get_raw(flag.id()).into_iter().flatten();
            let rules = values.map(|value| (flag.key, value.into()));
            indexed.extend(matches.indices_of(flag.id()).into_iter().flatten().zip(rules));
        }
        indexed.sort_by_key(|(index, _)| *index);
        Ok(Self {
            rules: indexed.into_iter().map(|(_, rule)| rule).collect(),
            files_from: matches.get_one("files-from").cloned(),
            recursive: matches.get_flag("recursive"),
            from0: matches.get_flag("from0"),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|rules| *self = rules)
    }
}

impl Rules {
    pub fn push(&mut self, kind: RuleKind, value: &OsStr) {
        self.rules.push((kind, value.into()));
    }

    /// Adds the rules to `filter`, with the contents of the files that they name coming from
    /// `read`. The error is a message.
    pub fn filter(&self, mut filter: Filter, read: ReadList<'_>) -> Result<Filter, String> {
        let is_list = |kind| matches!(kind, RuleKind::ExcludeFrom | RuleKind::IncludeFrom);
        let lists = self.rules.iter().filter(|rule| is_list(rule.0)).map(|rule| Path::new(&rule.1));
        if lists.chain(self.files_from.as_deref()).filter(|path| path.as_os_str() == "-").count()
            > 1
        {
            return Err("only one list can come from standard input".into());
        }
        let mut shorthands = ["dir-merge /.rsync-filter", "- .rsync-filter"].into_iter();
        for (kind, value) in &self.rules {
            let includes = matches!(kind, RuleKind::Include | RuleKind::IncludeFrom);
            let add = if includes { Filter::include } else { Filter::exclude };
            let added = match kind {
                RuleKind::Exclude | RuleKind::Include => add(filter, value.clone()),
                RuleKind::Filter => filter.rule(value, &mut *read),
                RuleKind::RsyncFilterFiles => {
                    filter.rule(shorthands.next().unwrap_or_default(), &mut *read)
                }
                RuleKind::ExcludeFrom | RuleKind::IncludeFrom => {
                    Ok(self.with_list(value.as_ref(), read, |mut list| {
                        (&mut list).try_fold(filter, |filter, rule| {
                            add(filter, self.checked(rule)?.to_owned())
                        })
                    })?)
                }
            };
            filter = added.map_err(|error| describe(&error))?;
        }
        Ok(filter)
    }

    /// What the files that the rules name hold, for a host that does not have them.
    pub fn gather(&self, read: ReadList<'_>) -> Result<Vec<Vec<u8>>, String> {
        let mut lists = Vec::new();
        let _ = self.filter(Filter::new(), &mut |path| {
            read(path).inspect(|list| lists.push(list.clone()))
        })?;
        Ok(lists)
    }

    /// The paths of `--files-from`. The error is a message.
    pub fn selection(&self, read: ReadList<'_>) -> Result<Option<Selection>, String> {
        let read = |path| self.with_list(path, read, |list| Selection::new(list));
        Ok(self.files_from.as_deref().map(read).transpose()?.map(|it| it.recursive(self.recursive)))
    }

    /// A stray space would keep a rule from matching, and so let `--delete` take what it names.
    fn checked<'a>(&self, rule: &'a OsStr) -> Result<&'a OsStr, Error> {
        let why = "it ends in white space; remove that, or put it in brackets if it is meant";
        match rule.as_bytes() {
            [.., b' ' | b'\t'] if !self.from0 => {
                Err(Error::new(Operation::Match, rule, Cause::Invalid(why)))
            }
            _ => Ok(rule),
        }
    }

    /// Gives `take` the entries of a list. The error is a message.
    pub fn with_list<T>(
        &self,
        path: &Path,
        read: ReadList<'_>,
        take: impl FnOnce(&mut dyn Iterator<Item = &OsStr>) -> Result<T, Error>,
    ) -> Result<T, String> {
        let text = read(path).and_then(|saved| decode(&saved, self.from0)).map_err(|error| {
            format!("cannot read the list {}: {}", quoted(path), describe_io(&error))
        })?;
        let taken = take(&mut entries(&text, self.from0));
        taken.map_err(|error| format!("{}: {}", quoted(path), describe(&error)))
    }
}

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let too_long = || io::Error::other("it is longer than 1 GiB");
    let source: Box<dyn Read> = match path.as_os_str() == "-" {
        true => Box::new(io::stdin()),
        false if path.metadata()?.len() > LONGEST_LIST => return Err(too_long()),
        false => Box::new(std::fs::File::open(path)?),
    };
    let mut bytes = Vec::new();
    source.take(LONGEST_LIST + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LONGEST_LIST { Err(too_long()) } else { Ok(bytes) }
}
