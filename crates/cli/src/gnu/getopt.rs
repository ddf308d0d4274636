//! Reading a command line by GNU's conventions: flags after operands, clustered letters, and any
//! unambiguous abbreviation. offcopy's own flags never make one of GNU's ambiguous.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::{Exit, is_posixly_correct};
use crate::Invocation;
use crate::flags::{Flag, Value, flag};
use crate::quote::{harmless, quoted_word};
use crate::shared::{self, Shared};

/// A command's flags.
pub struct Syntax<K: 'static> {
    pub name: &'static str,
    /// GNU's, in the order in which it lists the candidates for an abbreviation.
    pub flags: &'static [Flag<K>],
    /// offcopy's own, besides the shared ones.
    pub extensions: &'static [Flag<K>],
    pub about: &'static str,
    pub usages: &'static [&'static str],
    pub notes: &'static str,
}

/// One flag as it was given.
pub struct Given<'a, K> {
    pub key: K,
    pub value: Option<&'a OsStr>,
    /// Whether it was spelt out in full.
    pub in_full: bool,
}

pub struct Parsed {
    pub operands: Vec<OsString>,
    pub shared: Shared,
}

#[derive(Clone, Copy)]
enum Any<K> {
    Own(K),
    Shared(shared::Key),
    Help,
    Version,
}

type Apply<'a, K> = &'a mut dyn FnMut(Any<K>, Option<&[u8]>, bool) -> Result<(), Exit>;
type Words<'a, 'w> = &'a mut dyn Iterator<Item = &'w [u8]>;

fn widen<K, T: Copy>(flag: &Flag<T>, key: impl Fn(T) -> Any<K>) -> Flag<Any<K>> {
    let Flag { short, long, value, help, .. } = *flag;
    Flag { key: key(flag.key), short, long, value, help }
}

impl<K: Copy + PartialEq> Syntax<K> {
    fn standard(&self) -> impl Iterator<Item = Flag<Any<K>>> {
        let help = flag(Any::Help, "", "help", "Print this help");
        let version = flag(Any::Version, "", "version", "Print the version");
        self.flags.iter().map(|flag| widen(flag, Any::Own)).chain([help, version])
    }

    fn extended(&self) -> impl Iterator<Item = Flag<Any<K>>> {
        let own = self.extensions.iter().map(|flag| widen(flag, Any::Own));
        shared::FLAGS
            .iter()
            .chain([&shared::MOUNTS])
            .map(|flag| widen(flag, Any::Shared))
            .chain(own)
    }

    /// The definition that help, manual pages and completions are made from.
    pub fn define(&self) -> clap::Command {
        self.define_as(&format!("offcopy {}", self.name))
    }

    fn define_as(&self, program: &str) -> clap::Command {
        let usages: Vec<_> = self.usages.iter().map(|usage| format!("{program} {usage}")).collect();
        let mut standard: Vec<_> = self.standard().filter(|flag| !flag.help.is_empty()).collect();
        standard.sort_by_key(|flag| (!matches!(flag.key, Any::Own(_)), flag.id().to_lowercase()));
        let beyond = |flag: Flag<_>| flag.to_arg().help_heading("Beyond GNU's options");
        let files = clap::Arg::new("FILE").num_args(0..).value_hint(clap::ValueHint::AnyPath);
        clap::Command::new(self.name)
            .about(self.about)
            .override_usage(usages.join("\n       "))
            .after_help(self.notes)
            .disable_help_flag(true)
            .max_term_width(100)
            .args(standard.into_iter().map(Flag::to_arg))
            .args(self.extended().map(beyond))
            .arg(files.hide(true))
    }

    /// Shows each flag to `take`, in order, and returns the rest.
    pub fn parse(
        &self,
        invocation: &Invocation,
        mut take: impl FnMut(Given<'_, K>) -> Result<(), Exit>,
    ) -> Result<Parsed, Exit> {
        let mut shared = Shared::default();
        let apply: Apply<'_, K> = &mut |key, value, in_full| match key {
            Any::Own(key) => take(Given { key, value: value.map(OsStr::from_bytes), in_full }),
            Any::Shared(key) => {
                let value = value.map(String::from_utf8_lossy);
                shared.set(key, value.as_deref()).map_err(Exit::Misuse)
            }
            Any::Help => {
                Err(Exit::Print(self.define_as(&invocation.program).render_help().to_string()))
            }
            Any::Version => {
                Err(Exit::Print(format!("{} (offcopy) {}\n", self.name, env!("CARGO_PKG_VERSION"))))
            }
        };
        let mut operands = Vec::new();
        let mut words = invocation.arguments.iter().map(|word| word.as_bytes());
        while let Some(word) = words.next() {
            match word {
                b"--" => break,
                [b'-', b'-', ..] => self.parse_long(word, &mut words, apply)?,
                [b'-', _, ..] => self.parse_letters(&word[1..], &mut words, apply)?,
                _ => {
                    operands.push(word);
                    if operands.len() == 1 && is_posixly_correct() {
                        break;
                    }
                }
            }
        }
        let operands = operands.into_iter().chain(words).map(|word| OsStr::from_bytes(word).into());
        Ok(Parsed { operands: operands.collect(), shared })
    }

    fn parse_long<'w>(
        &self,
        word: &'w [u8],
        rest: Words<'_, 'w>,
        apply: Apply<'_, K>,
    ) -> Result<(), Exit> {
        let mut halves = word[2..].splitn(2, |&byte| byte == b'=');
        let (name, value) = (halves.next().unwrap_or_default(), halves.next());
        let flag = self.find_long(name, word)?;
        let misuse = |what| Exit::Misuse(format!("option '--{}' {what}", flag.long));
        let value = match (flag.value, value) {
            (Value::None, Some(_)) => return Err(misuse("doesn't allow an argument")),
            (Value::Required(_), None) => {
                Some(rest.next().ok_or_else(|| misuse("requires an argument"))?)
            }
            _ => value,
        };
        apply(flag.key, value, name == flag.long.as_bytes())
    }

    fn parse_letters<'w>(
        &self,
        mut letters: &'w [u8],
        rest: Words<'_, 'w>,
        apply: Apply<'_, K>,
    ) -> Result<(), Exit> {
        while let Some(&letter) = letters.split_off_first() {
            let shown = || harmless(OsStr::from_bytes(&[letter]));
            let misuse = |what| Exit::Misuse(format!("{what} -- '{}'", shown()));
            let mut all = self.standard().chain(self.extended());
            let flag = all.find(|flag| flag.short.as_bytes().contains(&letter));
            let flag = flag.ok_or_else(|| misuse("invalid option"))?;
            if let Value::Required(_) = flag.value {
                let value = if letters.is_empty() { rest.next() } else { Some(letters) };
                let value = value.ok_or_else(|| misuse("option requires an argument"))?;
                return apply(flag.key, Some(value), true);
            }
            apply(flag.key, None, true)?;
        }
        Ok(())
    }

    fn find_long(&self, name: &[u8], word: &[u8]) -> Result<Flag<Any<K>>, Exit> {
        let begins =
            |flag: &Flag<_>| !flag.long.is_empty() && flag.long.as_bytes().starts_with(name);
        let mut all = self.standard().chain(self.extended()).filter(begins);
        if let Some(exact) = all.find(|flag| flag.long.len() == name.len()) {
            return Ok(exact);
        }
        let mut candidates: Vec<_> = self.standard().filter(begins).collect();
        if candidates.is_empty() {
            candidates.extend(self.extended().filter(begins));
        }
        let word = harmless(OsStr::from_bytes(word));
        let Some(&first) = candidates.first() else {
            return Err(Exit::Misuse(format!("unrecognized option '{word}'")));
        };
        let is_alias =
            |flag: &Flag<_>| matches!((flag.key, first.key), (Any::Own(a), Any::Own(b)) if a == b);
        let rivals = candidates[1..].iter().filter(|flag| !is_alias(flag));
        let rivals: String = rivals.map(|flag| format!(" '--{}'", flag.long)).collect();
        match rivals.is_empty() {
            true => Ok(first),
            false => Err(Exit::Misuse(format!(
                "option '{word}' is ambiguous; possibilities: '--{}'{rivals}",
                first.long
            ))),
        }
    }
}

/// Finds the choice that a word names or abbreviates. Each choice may have several names.
pub fn choose<T: Copy>(word: &OsStr, of: &str, choices: &[(&[&str], T)]) -> Result<T, Exit> {
    let named = |matches: fn(&[u8], &[u8]) -> bool| -> Vec<T> {
        let is_named =
            |names: &[&str]| names.iter().any(|name| matches(name.as_bytes(), word.as_bytes()));
        choices.iter().filter(|choice| is_named(choice.0)).map(|choice| choice.1).collect()
    };
    let problem = match (&named(<[u8]>::eq)[..], &named(<[u8]>::starts_with)[..]) {
        ([choice], _) | (_, [choice]) => return Ok(*choice),
        (_, []) => "invalid",
        _ => "ambiguous",
    };
    let (word, of) = (quoted_word(word), quoted_word(of));
    let mut message = format!("{problem} argument {word} for {of}\nValid arguments are:");
    for (names, _) in choices {
        message +=
            &format!("\n  - {}", names.iter().map(quoted_word).collect::<Vec<_>>().join(", "));
    }
    Err(Exit::Misuse(message))
}
