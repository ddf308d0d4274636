//! Changes and numbers, written as rsync writes them.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use chrono::{DateTime, Local};
use offcopy_core::{Action, Differences, Itemized, Kind};

use crate::console::units::separated;
use crate::quote::pieces;

/// What the code of `-i` depends on, besides the entry.
#[derive(Clone, Copy)]
pub struct Mode {
    pub checksum: bool,
    pub keeps_times: bool,
    pub keeps_link_times: bool,
}

/// One line's worth of change.
#[derive(Clone, Copy)]
pub enum Change<'a> {
    Synced(&'a Itemized<'a>, &'a str),
    Deleted(&'a Path, Kind),
}

/// A name with rsync's escapes for what a terminal would not just show.
pub fn escaped(name: &Path) -> String {
    let (pieces, mut text) = (pieces(name.as_os_str().as_bytes()), String::new());
    for (at, piece) in pieces.iter().enumerate() {
        let is_digit = |piece: &Result<char, u8>| piece.is_ok_and(|c| c.is_ascii_digit());
        let looks_escaped = || matches!(pieces.get(at + 1..at + 5), Some([Ok('#'), digits @ ..]) if digits.iter().all(is_digit));
        match *piece {
            Ok('\\') if looks_escaped() => text.push_str("\\#134"),
            Ok(c) => text.push(c),
            Err(b'\t') => text.push('\t'),
            Err(byte) => text += &format!("\\#{byte:03o}"),
        }
    }
    text
}

/// The eleven characters of `-i`.
pub fn code(item: &Itemized<'_>, mode: Mode) -> String {
    let kind = item.metadata.kind;
    let differs = item.differences != Some(Differences::default());
    let action = match item.action {
        Action::CopiedFromEarlier if item.existed || kind != Kind::File && differs => {
            Action::Copied
        }
        action => action,
    };
    let update = match action {
        Action::Copied if kind == Kind::File => '>',
        Action::Copied | Action::CopiedFromEarlier => 'c',
        Action::Linked(_) | Action::LinkedToEarlier => 'h',
        _ => '.',
    };
    let letter = match kind {
        Kind::File => 'f',
        Kind::Directory => 'd',
        Kind::Symlink => 'L',
        Kind::CharDevice | Kind::BlockDevice => 'D',
        _ => 'S',
    };
    let is_new_name = matches!(item.action, Action::Linked(_)) && !item.existed;
    let Some(differs) = item.differences.filter(|_| !is_new_name) else {
        return format!("{update}{letter}+++++++++");
    };
    // rsync compares such an entry with the one that it is linked to.
    let differs = if action == Action::LinkedToEarlier { Differences::default() } else { differs };
    let is_made = action == Action::Copied && kind != Kind::Directory;
    let is_altered = matches!(action, Action::Copied | Action::CopiedFromEarlier)
        && differs != Differences::default();
    let keeps_time = mode.keeps_times && (kind != Kind::Symlink || mode.keeps_link_times);
    let marks = [
        (is_made && (kind != Kind::File || mode.checksum), 'c'),
        (differs.size, 's'),
        if keeps_time { (differs.time, 't') } else { (is_made || is_altered, 'T') },
        (differs.permissions, 'p'),
        (differs.owner, 'o'),
        (differs.group, 'g'),
        (false, 'u'),
        (differs.acls, 'a'),
        (differs.xattrs, 'x'),
    ];
    let blank = if update == '>' || marks.iter().any(|mark| mark.0) { '.' } else { ' ' };
    [update, letter]
        .into_iter()
        .chain(marks.map(|(is_set, mark)| if is_set { mark } else { blank }))
        .collect()
}

/// A size at a level of `--human-readable`.
pub fn number(number: u64, level: u8) -> String {
    let base = if level == 2 { 1000_f64 } else { 1024.0 };
    let power = (1..=5).take_while(|&power| number as f64 >= base.powi(power)).last();
    match (level, power) {
        (0, _) => number.to_string(),
        (1, _) | (_, None) => separated(number),
        (_, Some(power)) => {
            let unit = ["K", "M", "G", "T", "P"][power as usize - 1];
            format!("{:.2}{unit}", number as f64 / base.powi(power))
        }
    }
}

pub fn now() -> String {
    Local::now().format("%Y/%m/%d %H:%M:%S").to_string()
}

/// The value of `--out-format` or `--log-file-format`.
pub struct Format(Vec<Piece>);

enum Piece {
    Text(String),
    /// The letter, and a width that is negative for padding on the right.
    Field(char, i16),
}

impl Format {
    /// The error names an escape that is not supported.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut pieces, mut rest) = (Vec::new(), text);
        while let Some((before, after)) = rest.split_once('%') {
            let escape = after.trim_start_matches(|c: char| c == '-' || c.is_ascii_digit());
            let width = after[..after.len() - escape.len()].parse().unwrap_or(0);
            let letter = escape.chars().next().filter(|letter| "%inLfloptbUGM".contains(*letter));
            let unsupported = || {
                format!(
                    "the escape %{} is not supported; nothing was changed",
                    escape.chars().take(1).collect::<String>().escape_debug()
                )
            };
            pieces.extend([
                Piece::Text(before.into()),
                Piece::Field(letter.ok_or_else(unsupported)?, width),
            ]);
            rest = &escape[1..];
        }
        pieces.push(Piece::Text(rest.into()));
        Ok(Self(pieces))
    }

    pub fn has(&self, wanted: char) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Field(letter, _) if *letter == wanted))
    }

    pub fn render(&self, change: Change<'_>) -> String {
        let render = |piece: &Piece| match *piece {
            Piece::Text(ref text) => text.clone(),
            Piece::Field(letter, width @ 0..) => {
                format!("{:>1$}", field(letter, change), width as usize)
            }
            Piece::Field(letter, width) => {
                format!("{:<1$}", field(letter, change), width.unsigned_abs().into())
            }
        };
        self.0.iter().map(render).collect()
    }
}

fn field(letter: char, change: Change<'_>) -> String {
    let (path, kind, item) = match change {
        Change::Synced(item, _) => (item.path, item.metadata.kind, Some(item)),
        Change::Deleted(path, kind) => (path, kind, None),
    };
    let of = |value: fn(&Itemized<'_>) -> u64| item.map_or(0, value).to_string();
    match (letter, change) {
        ('i', Change::Synced(_, code)) => code.into(),
        ('i', _) => "*deleting  ".into(),
        ('n', _) => escaped(path) + if kind == Kind::Directory { "/" } else { "" },
        ('f', _) => escaped(path),
        ('L', Change::Synced(Itemized { action: Action::Linked(first), .. }, _)) => {
            format!(" => {}", escaped(first))
        }
        ('L', _) => item
            .and_then(|it| it.link_target)
            .map(|it| format!(" -> {}", escaped(it)))
            .unwrap_or_default(),
        ('l', _) => of(|it| it.metadata.size),
        ('b', _) => of(|it| {
            if it.action == Action::Copied && it.metadata.kind == Kind::File {
                it.metadata.size
            } else {
                0
            }
        }),
        ('U', _) => of(|it| it.metadata.uid.into()),
        ('G', _) => of(|it| it.metadata.gid.into()),
        ('M', _) => {
            let time =
                DateTime::from_timestamp(item.map_or(0, |it| it.metadata.modified.seconds), 0);
            time.unwrap_or_default().with_timezone(&Local).format("%Y/%m/%d-%H:%M:%S").to_string()
        }
        ('o', _) => if item.is_some() { "send" } else { "del." }.into(),
        ('p', _) => std::process::id().to_string(),
        ('t', _) => now(),
        (other, _) => other.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_names_read_as_in_rsync() {
        assert_eq!(
            [0, 1, 2, 3].map(|level| number(1_234_567, level)),
            ["1234567", "1,234,567", "1.23M", "1.18M"]
        );
        assert_eq!(number(999, 2), "999");
        assert_eq!(escaped("a\n\\#012\\b\x1b".as_ref()), r"a\#012\#134#012\b\#033");
    }
}
