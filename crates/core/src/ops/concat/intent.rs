//! The record of a join that consumes its parts, from which another run can finish it.
//!
//! It is a row of fields that each end in a NUL, since a path can hold any other byte: the format,
//! the result's inode and size, and then for each part a description and a path.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::metadata::{Kind, Metadata};

const FORMAT: &str = "offcopy cat 1";

/// What tells that a file is as it was. A device's number may differ after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub inode: u64,
    pub size: u64,
    modified: (i64, u32),
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let modified = (metadata.modified.seconds, metadata.modified.nanos);
        Self { inode: metadata.identity.inode, size: metadata.size, modified }
    }

    /// Whether the file is as it was. Its inode number counts only if it `has_lasting_inode`.
    pub fn fits(&self, metadata: &Metadata, has_lasting_inode: bool) -> bool {
        let inode = if has_lasting_inode { metadata.identity.inode } else { self.inode };
        metadata.kind == Kind::File && *self == Self { inode, ..Self::of(metadata) }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Recorded {
    pub path: PathBuf,
    pub stamp: Stamp,
    /// Whether its extents are to be moved. If not, the result had its bytes before the record.
    pub moves: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Intent {
    pub inode: u64,
    pub parts: Vec<Recorded>,
}

impl Intent {
    pub fn size(&self) -> u64 {
        self.parts.iter().fold(0, |size, part| size.saturating_add(part.stamp.size))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut text = format!("{FORMAT}\0{} {}\0", self.inode, self.size()).into_bytes();
        for Recorded { path, stamp: Stamp { inode, size, modified }, moves } in &self.parts {
            let (how, (seconds, nanos)) = (if *moves { "move" } else { "copy" }, modified);
            text.extend(format!("{how} {inode} {size} {seconds} {nanos}\0").bytes());
            text.extend(path.as_os_str().as_bytes().iter().chain(b"\0"));
        }
        text
    }

    pub fn decode(text: &[u8]) -> Option<Self> {
        let mut fields = text.strip_suffix(b"\0")?.split(|&byte| byte == 0);
        fields.next().filter(|format| *format == FORMAT.as_bytes())?;
        let (inode, size) = str::from_utf8(fields.next()?).ok()?.split_once(' ')?;
        let mut intent = Self { inode: inode.parse().ok()?, parts: Vec::new() };
        while let Some(description) = fields.next() {
            let words: Vec<_> = str::from_utf8(description).ok()?.split(' ').collect();
            let [how @ ("move" | "copy"), inode, size, seconds, nanos] = words[..] else {
                return None;
            };
            let modified = (seconds.parse().ok()?, nanos.parse().ok()?);
            let stamp = Stamp { inode: inode.parse().ok()?, size: size.parse().ok()?, modified };
            let path = OsStr::from_bytes(fields.next()?).into();
            intent.parts.push(Recorded { path, stamp, moves: how == "move" });
        }
        (size.parse() == Ok(intent.size())).then_some(intent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_reads_back_whole_or_not_at_all() {
        let part = |name: &[u8], moves| Recorded {
            path: OsStr::from_bytes(name).into(),
            stamp: Stamp { inode: 7, size: 4096, modified: (-1, 5) },
            moves,
        };
        let intent = Intent { inode: 9, parts: vec![part(b"/a \n\xff", true), part(b"/b", false)] };
        let text = intent.encode();
        // Format 1, which every later release must read.
        let stored =
            b"offcopy cat 1\x009 8192\0move 7 4096 -1 5\0/a \n\xff\0copy 7 4096 -1 5\0/b\0";
        assert_eq!(text, stored);
        assert_eq!(Intent::decode(&text), Some(intent));
        assert!((0..text.len()).all(|len| Intent::decode(&text[..len]).is_none()));
    }
}
