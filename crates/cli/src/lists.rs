//! Lists of patterns and paths that users keep in files, and the flags that name them.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, value_parser};
use encoding_rs_io::DecodeReaderBytesBuilder;
use offcopy_core::{Cause, Error, Filter, Operation, Selection};

use crate::describe::{describe, describe_io};
use crate::quote::quoted;

/// Room for tens of millions of paths, and a quick end if the list is `/dev/zero` or a disk image.
const LONGEST_LIST: u64 = 1 << 30;

/// The flags that give rules: name, whether it includes, whether it names a file, and help.
const RULE_FLAGS: [(&str, bool, bool, &str); 4] = [
    ("exclude", false, false, "Leave out what matches, unless an earlier rule includes it"),
    ("include", true, false, "Take what matches, unless an earlier rule excludes it"),
    ("exclude-from", false, true, "Read patterns to exclude from FILE, or standard input if -"),
    ("include-from", true, true, "Read patterns to include from FILE, or standard input if -"),
];

pub type ReadList<'a> = &'a mut dyn FnMut(&Path) -> io::Result<Vec<u8>>;

#[derive(Clone)]
struct Rule {
    includes: bool,
    is_file: bool,
    value: std::ffi::OsString,
}

/// The rules of a command line, in their order. A command takes them with `#[command(flatten)]`.
pub struct Rules {
    rules: Vec<Rule>,
    from0: bool,
}

impl clap::Args for Rules {
    fn augment_args(command: clap::Command) -> clap::Command {
        let rules = RULE_FLAGS.map(|(name, _, is_file, help)| {
            let arg = Arg::new(name).long(name).help(help).action(ArgAction::Append);
            arg.value_name(if is_file { "FILE" } else { "PATTERN" })
                .value_parser(value_parser!(std::ffi::OsString))
                .allow_hyphen_values(!is_file)
        });
        let from0 = Arg::new("from0").short('0').long("from0").action(ArgAction::SetTrue);
        command.args(rules).arg(from0.help("Entries in lists end with a NUL, not a new line"))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Rules {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut indexed = Vec::new();
        for (name, includes, is_file, _) in RULE_FLAGS {
            let values = matches.get_raw(name).into_iter().flatten();
            let rules = values.map(|value| Rule { includes, is_file, value: value.into() });
            indexed.extend(matches.indices_of(name).into_iter().flatten().zip(rules));
        }
        indexed.sort_by_key(|(index, _)| *index);
        let rules = indexed.into_iter().map(|(_, rule)| rule).collect();
        Ok(Self { rules, from0: matches.get_flag("from0") })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|rules| *self = rules)
    }
}

impl Rules {
    /// Reads the files that the rules name, and `files_from`. The error is a message.
    pub fn resolve(
        &self,
        files_from: Option<&Path>,
    ) -> Result<(Filter, Option<Selection>), String> {
        self.resolve_with(files_from, &mut read)
    }

    /// The same, with the contents of each list coming from `read`.
    pub fn resolve_with(
        &self,
        files_from: Option<&Path>,
        read: ReadList<'_>,
    ) -> Result<(Filter, Option<Selection>), String> {
        let lists =
            self.rules.iter().filter(|rule| rule.is_file).map(|rule| Path::new(&rule.value));
        if lists.chain(files_from).filter(|path| path.as_os_str() == "-").count() > 1 {
            return Err("only one list can come from standard input".into());
        }
        let mut filter = Filter::new();
        for Rule { includes, is_file, value } in &self.rules {
            let add = if *includes { Filter::include } else { Filter::exclude };
            filter = match is_file {
                true => self.with_list(value.as_ref(), read, |mut list| {
                    (&mut list).try_fold(filter, |filter, rule| {
                        add(filter, self.checked(rule)?.to_owned())
                    })
                })?,
                false => add(filter, value.clone()).map_err(|error| describe(&error))?,
            };
        }
        let selection =
            files_from.map(|path| self.with_list(path, read, |list| Selection::new(list)));
        Ok((filter, selection.transpose()?))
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

    fn with_list<T>(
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

/// Drops a byte order mark, and converts the UTF-16 that Windows tools write. Other bytes stay as
/// they are, since names need not be UTF-8.
fn decode(saved: &[u8], from0: bool) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(saved.len());
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        // A list with NULs is never UTF-16, though its first name may begin like it.
        .bom_sniffing(!from0)
        .strip_bom(!from0 || saved.starts_with("\u{feff}".as_bytes()))
        .build(saved)
        .read_to_end(&mut bytes)?;
    match !from0 && bytes.contains(&0) {
        true => Err(io::Error::other("it holds NUL bytes; if they end its entries, add --from0")),
        false => Ok(bytes),
    }
}

/// Lines other than blank ones and comments, or with `from0` everything between NULs.
fn entries(text: &[u8], from0: bool) -> impl Iterator<Item = &OsStr> {
    let ends_entry = move |byte: &u8| if from0 { *byte == 0 } else { b"\r\n".contains(byte) };
    let is_entry = move |entry: &&[u8]| match entry {
        [] => false,
        _ if from0 => true,
        [b'#' | b';', ..] => false,
        _ => !entry.trim_ascii().is_empty(),
    };
    text.split(ends_entry).filter(is_entry).map(OsStr::from_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8], from0: bool) -> Result<Vec<String>, String> {
        let text = decode(bytes, from0).map_err(|error| error.to_string())?;
        Ok(entries(&text, from0).map(|entry| entry.to_string_lossy().into()).collect())
    }

    #[test]
    fn lists_read_the_same_however_they_were_saved() {
        let clean = Ok(vec!["*.o".to_owned(), "caf\u{e9} b".into()]);
        let windows = "\u{feff}*.o\r\n\r\n \t\r\n# note\r\n;note\r\ncaf\u{e9} b";
        let utf16 = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect();
        let old_mac = windows.replace('\n', "").into_bytes();
        for bytes in [windows.into(), old_mac, utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(read(&bytes, false), clean);
        }
    }

    #[test]
    fn names_that_are_not_utf8_keep_their_bytes() {
        for saved in [&b"caf\xe9\n"[..], b"\xef\xbb\xbfcaf\xe9\n"] {
            assert_eq!(decode(saved, false).unwrap(), b"caf\xe9\n");
        }
        assert_eq!(decode(b"a", false).unwrap(), b"a");
        assert_eq!(decode(b"\xff\xfea\0", true).unwrap(), b"\xff\xfea\0");
        assert_eq!(decode(b"\xef\xbb\xbfa\0", true).unwrap(), b"a\0");
    }

    #[test]
    fn nul_ends_entries_only_when_asked_and_then_nothing_else_does() {
        assert_eq!(read(b"#a\n\0 \0\0", true), Ok(vec!["#a\n".into(), " ".into()]));
        assert!(read(b"a\0b\0", false).unwrap_err().contains("--from0"));
    }
}
