//! `--backup`: what a destination is renamed to before it is replaced.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::Exit;
use super::getopt::choose;

const LONGEST_NAME: usize = 255;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Naming {
    Simple,
    /// Numbered if a numbered backup exists.
    Existing,
    Numbered,
}

/// The flags about backups, as they were given.
#[derive(Default)]
pub struct BackupFlags {
    pub wanted: bool,
    control: Option<OsString>,
    suffix: Option<OsString>,
}

pub struct Backup {
    naming: Naming,
    suffix: Vec<u8>,
}

impl BackupFlags {
    pub fn set_control(&mut self, control: Option<&OsStr>) {
        self.wanted = true;
        self.control = control.map(Into::into).or(self.control.take());
    }

    pub fn set_suffix(&mut self, suffix: Option<&OsStr>) {
        self.wanted = true;
        self.suffix = suffix.map(Into::into);
    }

    /// Fills in what was not given from `VERSION_CONTROL` and `SIMPLE_BACKUP_SUFFIX`.
    pub fn resolve(&self) -> Result<Option<Backup>, Exit> {
        const CHOICES: &[(&[&str], Option<Naming>)] = &[
            (&["none", "off"], None),
            (&["simple", "never"], Some(Naming::Simple)),
            (&["existing", "nil"], Some(Naming::Existing)),
            (&["numbered", "t"], Some(Naming::Numbered)),
        ];
        if !self.wanted {
            return Ok(None);
        }
        let given = |word: Option<OsString>| word.filter(|word| !word.is_empty());
        let naming = match (given(self.control.clone()), given(std::env::var_os("VERSION_CONTROL")))
        {
            (Some(control), _) => choose(&control, "backup type", CHOICES)?,
            (None, Some(control)) => choose(&control, "$VERSION_CONTROL", CHOICES)?,
            (None, None) => Some(Naming::Existing),
        };
        let suffix =
            given(self.suffix.clone().or_else(|| std::env::var_os("SIMPLE_BACKUP_SUFFIX")));
        // A slash would put the backup in another directory.
        let suffix = suffix.map(OsString::into_vec).filter(|suffix| !suffix.contains(&b'/'));
        Ok(naming.map(|naming| Backup { naming, suffix: suffix.unwrap_or_else(|| b"~".into()) }))
    }
}

impl Backup {
    pub fn is_numbered(&self) -> bool {
        self.naming == Naming::Numbered
    }

    pub fn simple_name(&self, name: &OsStr) -> OsString {
        OsString::from_vec([name.as_bytes(), &self.suffix].concat())
    }

    /// `siblings` lists the directory that holds `name`.
    pub fn name_for(
        &self,
        name: &OsStr,
        siblings: impl FnOnce() -> io::Result<Vec<OsString>>,
    ) -> io::Result<OsString> {
        let highest = match self.naming {
            Naming::Simple => None,
            // Without a listing, the next number could be one that is taken.
            Naming::Numbered => highest_number(name, &siblings()?),
            Naming::Existing => highest_number(name, &siblings().unwrap_or_default()),
        };
        let mut backup = match (highest, self.naming) {
            (None, Naming::Simple | Naming::Existing) => self.simple_name(name).into_vec(),
            (number, _) => {
                [name.as_bytes(), b".~", &successor(number.unwrap_or_default()), b"~"].concat()
            }
        };
        if backup.len() > LONGEST_NAME && self.naming != Naming::Simple {
            backup.truncate(LONGEST_NAME - 1);
            backup.push(b'~');
        }
        Ok(OsString::from_vec(backup))
    }
}

/// The digits of the highest `NAME.~N~`, which may be more than any integer holds.
fn highest_number(name: &OsStr, siblings: &[OsString]) -> Option<Vec<u8>> {
    let numbers = siblings.iter().filter_map(|sibling| {
        let tail = sibling.as_bytes().strip_prefix(name.as_bytes())?;
        let digits = tail.strip_prefix(b".~")?.strip_suffix(b"~")?;
        (*digits.first()? != b'0' && digits.iter().all(u8::is_ascii_digit)).then_some(digits)
    });
    numbers.max_by_key(|digits| (digits.len(), *digits)).map(Vec::from)
}

fn successor(mut digits: Vec<u8>) -> Vec<u8> {
    let nines = digits.iter().rev().take_while(|&&digit| digit == b'9').count();
    digits.truncate(digits.len() - nines);
    match digits.last_mut() {
        Some(digit) => *digit += 1,
        None => digits.push(b'1'),
    }
    digits.extend(std::iter::repeat_n(b'0', nines));
    digits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_number_follows_the_highest_well_formed_one() {
        let next = |names: &[&str]| {
            let names: Vec<_> = names.iter().map(OsString::from).collect();
            String::from_utf8(successor(highest_number("a".as_ref(), &names).unwrap_or_default()))
        };
        assert_eq!(next(&["a", "a~", "a.~~", "a.~07~", "ab.~3~"]).unwrap(), "1");
        assert_eq!(next(&["a.~9~", "a.~19~", "a.~2~"]).unwrap(), "20");
        assert_eq!(next(&["a.~99999999999999999999~"]).unwrap(), "100000000000000000000");
    }
}
