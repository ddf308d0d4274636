//! Reading rsync's command line: flags anywhere, clustered letters, `--no-FLAG`, no abbreviations.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::settings::Settings;
use super::table::{BEYOND, OTHERS, SAME, Treatment};
use crate::far::Far;
use crate::flags::Value;
use crate::quote::harmless;
use crate::remote::transfer::Way;

pub enum Request {
    Sync(Box<Settings>),
    /// The real rsync is needed, for this word of the command line.
    HandOver(OsString),
    Help,
    Version,
    Misuse(String),
}

/// The option that is written `-x` or `--name`.
fn find(written: &str) -> Option<(Treatment, Value)> {
    let own = SAME.iter().chain(BEYOND).find(|flag| match written.strip_prefix("--") {
        Some(long) => !long.is_empty() && flag.long == long,
        None => written.strip_prefix('-') == Some(flag.short),
    });
    own.map(|flag| (flag.key, flag.value)).or_else(|| {
        OTHERS.iter().find_map(|(treatment, words)| {
            let word =
                words.split_whitespace().find(|word| word.trim_end_matches('=') == written)?;
            Some((*treatment, if word.ends_with('=') { Value::Required("") } else { Value::None }))
        })
    })
}

/// Whether rsync has an option that is written so.
pub fn is_option(written: &str) -> bool {
    find(written).is_some()
}

/// Whether rsync takes an operand for one on another host: it has a colon before any slash.
fn is_far(operand: &OsStr) -> bool {
    operand.as_bytes().iter().find(|byte| b":/".contains(byte)) == Some(&b':')
}

/// Takes the host off the operands. `None` if the command is for the real rsync.
fn take_host(settings: &mut Settings) -> Option<()> {
    let is_relative = settings.is_relative();
    let (destination, sources) = settings.operands.split_last_mut()?;
    let has_far_list =
        settings.sync.rules.files_from.as_ref().is_some_and(|it| is_far(it.as_ref()));
    let (way, far, near) = match is_far(destination) {
        true => (Way::Push, std::slice::from_mut(destination), sources),
        false => (Way::Pull, sources, std::slice::from_mut(destination)),
    };
    let host = Far::parse(far.first()?.as_bytes())?.host;
    if near.is_empty() || near.iter().any(|it| is_far(it)) || has_far_list || settings.needs_rsync {
        return None;
    }
    for operand in far {
        // A later source may leave out the host.
        let prefix =
            if operand.as_bytes().starts_with(b":") { host.to_string() } else { "".into() };
        let found = Far::parse(&[prefix.as_bytes(), operand.as_bytes()].concat())
            .filter(|it| it.host == host)?;
        let path = found.path.as_bytes();
        let copies_home =
            way == Way::Pull && path.starts_with(b"~") && (is_relative || !path.contains(&b'/'));
        // A daemon's module, or what rsync lets the far shell expand.
        if copies_home
            || path.starts_with(b":")
            || path.starts_with(b"//")
            || path.iter().any(|byte| b"*?[{\\".contains(byte))
        {
            return None;
        }
        *operand = found.path;
    }
    settings.far = Some((way, host));
    Some(())
}

/// A command line is read to its end whatever is wrong with it, since the real rsync may take it.
#[derive(Default)]
struct Parser {
    settings: Settings,
    misuse: Option<String>,
    request: Option<Request>,
}

impl Parser {
    fn complain(&mut self, written: &str, why: &str) {
        self.misuse.get_or_insert_with(|| format!("{}: {why}", harmless(written)));
    }

    /// Takes one option. `value` gives its value, if it is told that one is required.
    fn take<'a>(&mut self, written: &str, value: impl FnOnce(bool) -> Option<&'a [u8]>) {
        let negated = || match find(&written.strip_prefix("--no-").map(dashed)?)? {
            // What rsync can leave undone, offcopy does.
            (Treatment::Accepted | Treatment::Refused, _) => Some(Treatment::Accepted),
            (treatment @ Treatment::Switch(_), _)
                if !["--no-a", "--no-archive"].contains(&written) =>
            {
                Some(treatment)
            }
            _ => None,
        };
        let ((treatment, takes), on) = match (find(written), negated()) {
            (Some(option), _) => (option, true),
            (None, Some(treatment)) => ((treatment, Value::None), false),
            (None, None) => return self.complain(written, "unknown option"),
        };
        let value = match (takes, value(matches!(takes, Value::Required(_)))) {
            (Value::Required(_), None) => return self.complain(written, "missing argument"),
            (Value::None, Some(_)) => {
                return self.complain(written, "option does not take an argument");
            }
            (_, value) => OsStr::from_bytes(value.unwrap_or_default()),
        };
        match treatment {
            Treatment::Switch(set) => set(&mut self.settings, on),
            Treatment::Value(set) => {
                if let Err(why) = set(&mut self.settings, value) {
                    self.complain(&format!("{written}={}", value.to_string_lossy()), &why);
                }
            }
            Treatment::Rule(kind) => self.settings.sync.rules.push(kind, value),
            Treatment::Accepted => {}
            Treatment::Refused => {
                self.complain(written, "offcopy does not support this option; nothing was changed")
            }
            Treatment::HandedOver => self.request = Some(Request::HandOver(written.into())),
            Treatment::Help => _ = self.request.get_or_insert(Request::Help),
            Treatment::Version => _ = self.request.get_or_insert(Request::Version),
        }
    }
}

fn dashed(name: &str) -> String {
    format!("{}{name}", if name.len() == 1 { "-" } else { "--" })
}

pub fn parse(arguments: &[OsString]) -> Request {
    let mut parser = Parser::default();
    let mut words = arguments.iter().map(|word| word.as_bytes());
    while let Some(word) = words.next() {
        match word {
            b"--" => break,
            [b'-', b'-', ..] => {
                let mut halves = word.splitn(2, |&byte| byte == b'=');
                let (name, given) = (halves.next().unwrap_or_default(), halves.next());
                let value =
                    |is_required: bool| given.or_else(|| is_required.then(|| words.next())?);
                parser.take(&String::from_utf8_lossy(name), value);
            }
            [b'-', _, ..] => {
                let mut letters = &word[1..];
                while let Some(&letter) = letters.split_off_first() {
                    parser.take(&format!("-{}", char::from(letter)), |is_required| match letters {
                        _ if !is_required => None,
                        [] => words.next(),
                        rest => {
                            Some(std::mem::take(&mut letters).strip_prefix(b"=").unwrap_or(rest))
                        }
                    });
                }
            }
            _ => parser.settings.operands.push(OsStr::from_bytes(word).into()),
        }
    }
    let Parser { mut settings, misuse, request } = parser;
    settings.operands.extend(words.map(|word| OsStr::from_bytes(word).into()));
    let far = settings.operands.iter().find(|operand| is_far(operand)).cloned();
    let far = far.filter(|_| misuse.is_some() || take_host(&mut settings).is_none());
    match (request.or(far.map(Request::HandOver)), misuse) {
        (Some(request), _) => request,
        (None, Some(misuse)) => Request::Misuse(misuse),
        _ if arguments == ["-h"] => Request::Help,
        _ if settings.operands.is_empty() => {
            Request::Misuse("a source and a destination are needed".into())
        }
        // One operand asks for a listing.
        _ if settings.operands.len() == 1 => Request::HandOver("--list-only".into()),
        _ => settings.complete().map_or_else(Request::Misuse, |()| Request::Sync(settings.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Request {
        parse(&line.split(' ').map(Into::into).collect::<Vec<_>>())
    }

    #[test]
    fn the_last_word_on_a_flag_counts_and_values_may_be_attached() {
        let Request::Sync(it) = parsed("a -ae ssh --no-p -@1 --max-size 1k b -- -c") else {
            panic!()
        };
        assert!(it.sync.attributes.no_perms && !it.sync.attributes.no_times && !it.sync.checksum);
        assert_eq!(
            (it.sync.transfer.modify_window, it.sync.transfer.max_size),
            (Some(1), Some(1024))
        );
        assert_eq!(it.operands, ["a", "b", "-c"]);
    }

    #[test]
    fn the_real_rsync_gets_even_what_is_refused_here() {
        for line in [
            "--append --novel a host:b",
            "--server -vlogDtpre.iLsfxCIvu . b",
            "a rsync://h/m",
            "h::m .",
            "h:a* .",
            "-R h:~/a .",
            "h:a g:b .",
            "--rsync-path=x a h:b",
        ] {
            assert!(matches!(parsed(line), Request::HandOver(_)), "{line}");
        }
        assert!(
            matches!(parsed("u@h:a :b c"), Request::Sync(it) if it.operands == ["a", "b", "c"])
        );
        assert!(matches!(parsed("-e a:b ./a:b c"), Request::Sync(_)));
        for (line, name) in
            [("--append a b", "--append:"), ("-aU a b", "-U:"), ("--arch a b", "--arch:")]
        {
            assert!(
                matches!(parsed(line), Request::Misuse(why) if why.starts_with(name)),
                "{line}"
            );
        }
    }
}
