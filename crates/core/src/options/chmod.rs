//! Changes to a mode, in the notation of chmod(1) with rsync's prefixes.

use crate::error::{Cause, Error, Operation};

const USER: u32 = 0o4700;
const GROUP: u32 = 0o2070;
const OTHERS: u32 = 0o1007;

/// Changes to a mode, such as `Dg+s,Fo-w,a+rX` or `D2775,F664`.
///
/// They are written as for chmod(1). One that starts with `D` is only for directories, and one
/// with `F` for everything else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chmod(Vec<Change>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Change {
    /// `Some(true)` for directories only, `Some(false)` for everything else.
    is_for_directories: Option<bool>,
    /// The bits that `=` clears first.
    cleared: u32,
    /// The bits that may be set or cleared.
    reach: u32,
    adds: bool,
    rights: Rights,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rights {
    /// With the flag, also the right to execute a directory or what somebody may already execute.
    Bits(u32, bool),
    /// Those of the class whose three bits are shifted this far.
    Like(u32),
}

impl Chmod {
    /// Reads changes that are separated by commas. One that names nobody, such as `+w`, leaves
    /// the bits of `umask` alone.
    pub fn parse(text: &str, umask: u32) -> Result<Self, Error> {
        let changes = text.split(',').map(|item| parse_item(item.as_bytes(), umask));
        let why = "a change is written like u+w, Dg+s, Fo=r or F644";
        let changes = changes.collect::<Option<Vec<_>>>();
        changes.map(Self).ok_or_else(|| Error::new(Operation::ParseMode, text, Cause::Invalid(why)))
    }

    pub(crate) fn apply(&self, mode: u32, is_directory: bool) -> u32 {
        let is_executable = is_directory || mode & 0o111 != 0;
        let changes = self.0.iter();
        let changes =
            changes.filter(|it| it.is_for_directories.is_none_or(|it| it == is_directory));
        changes.fold(mode, |mode, change| {
            let bits = change.reach
                & match change.rights {
                    Rights::Bits(bits, true) if is_executable => bits | 0o111,
                    Rights::Bits(bits, _) => bits,
                    Rights::Like(shift) => (mode >> shift & 7) * 0o111,
                };
            if change.adds { mode & !change.cleared | bits } else { mode & !bits }
        })
    }
}

fn parse_item(item: &[u8], umask: u32) -> Option<Change> {
    let (is_for_directories, item) = match item {
        [prefix @ (b'D' | b'F'), rest @ ..] => (Some(*prefix == b'D'), rest),
        _ => (None, item),
    };
    if item.first()?.is_ascii_digit() {
        let mode = u32::from_str_radix(str::from_utf8(item).ok()?, 8).ok()?;
        let (cleared, reach, rights) = (0o7777, 0o7777, Rights::Bits(mode, false));
        let change = Change { is_for_directories, cleared, reach, adds: true, rights };
        return (mode <= 0o7777).then_some(change);
    }
    let (people, rest) = item.split_at(item.iter().position(|byte| b"+-=".contains(byte))?);
    let people = people.iter().try_fold(0, |all, letter| match letter {
        b'u' => Some(all | USER),
        b'g' => Some(all | GROUP),
        b'o' => Some(all | OTHERS),
        b'a' => Some(0o7777),
        _ => None,
    })?;
    let rights = match &rest[1..] {
        b"u" => Rights::Like(6),
        b"g" => Rights::Like(3),
        b"o" => Rights::Like(0),
        letters => Rights::Bits(bits_of(letters)?, letters.contains(&b'X')),
    };
    let (named, reach) = if people == 0 { (0o7777, 0o7777 & !umask) } else { (people, people) };
    // As in rsync, `=` with letters leaves set-id and sticky bits alone.
    let cleared = match (rest[0], rights) {
        (b'=', Rights::Like(_)) => named,
        (b'=', _) => named & 0o777,
        _ => 0,
    };
    Some(Change { is_for_directories, cleared, reach, adds: rest[0] != b'-', rights })
}

fn bits_of(letters: &[u8]) -> Option<u32> {
    letters.iter().try_fold(0, |bits, letter| match letter {
        b'r' => Some(bits | 0o444),
        b'w' => Some(bits | 0o222),
        b'x' => Some(bits | 0o111),
        b'X' => Some(bits),
        b's' => Some(bits | 0o6000),
        b't' => Some(bits | 0o1000),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_apply_in_order_and_to_their_own_kind() {
        let apply =
            |text, mode, is_directory| Chmod::parse(text, 0o022).unwrap().apply(mode, is_directory);
        assert_eq!([true, false].map(|it| apply("D2775,F664", 0o600, it)), [0o2775, 0o664]);
        assert_eq!([0o600, 0o700].map(|mode| apply("go=rX", mode, false)), [0o644, 0o755]);
        assert_eq!([apply("+w", 0o444, false), apply("a+w", 0o444, false)], [0o644, 0o666]);
        assert_eq!(apply("g=u,o=,Dg+s", 0o2745, false), 0o770);
    }

    #[test]
    fn what_chmod_would_refuse_is_refused() {
        for text in ["", "u", "D", "u+q", "x+r", "888", "17777", "u+w,", "g=ur", "DF644"] {
            assert!(Chmod::parse(text, 0).is_err(), "{text}");
        }
    }
}
