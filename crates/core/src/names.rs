//! Names: the hidden ones that offcopy makes, and those that a filesystem may take for one.

use std::ffi::{CStr, CString};
use std::hash::{BuildHasher, RandomState};

use unicode_normalization::UnicodeNormalization;

use crate::listing::Listing;

/// A staged name is a mark, this text, the hash of the final name, a dot and a suffix. The `1` is
/// the version of the form.
const STAGED: &str = "offcopy-sync1-";
/// The suffixes of a large file that can be resumed, and of its record.
pub(crate) const PART: &str = "part";
pub(crate) const RECORD: &str = "record";

/// FNV-1a. Stored names and records depend on it, so it cannot change.
pub(crate) fn hash(bytes: &[u8]) -> u64 {
    let step = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}

/// Sixteen hexadecimal digits that nobody can guess.
pub(crate) fn random_digits() -> String {
    format!("{:016x}", RandomState::new().hash_one(std::process::id()))
}

/// A name that nothing else uses. `mark` is its first character, normally the dot that hides it.
/// The digit after `offcopy` is the version of this form.
pub fn temporary_name(mark: char) -> CString {
    CString::new(format!("{mark}offcopy1-{}", random_digits())).unwrap_or_default()
}

/// How the temporary names for the result `name` of a join begin, after their mark. Eight random
/// digits follow, so they have the form of a [`temporary_name`].
pub(crate) fn temporary_start(name: &[u8]) -> String {
    format!("offcopy1-{:08x}", hash(name) as u32)
}

/// The name under which `name` is staged. A sync never copies such names, and removes those that
/// an interrupted run has left.
pub(crate) fn staged_name(mark: char, name: &[u8], suffix: &str) -> CString {
    CString::new(format!("{mark}{STAGED}{:016x}.{suffix}", hash(name))).unwrap_or_default()
}

/// A name for a trial. The next sync removes it, should this process be killed before it can.
pub(crate) fn scratch_name() -> CString {
    staged_name('.', b"", &random_digits())
}

pub(crate) fn is_scratch_name(name: &CStr) -> bool {
    staged_for(name) == Some(hash(b""))
}

/// The hash of the name that `name` is staged for, or `None` if it is no staged name.
pub(crate) fn staged_for(name: &CStr) -> Option<u64> {
    let [b'.' | b'_', rest @ ..] = name.to_bytes() else { return None };
    let rest = std::str::from_utf8(rest.strip_prefix(STAGED.as_bytes())?).ok()?;
    let (owner, suffix) = rest.split_once('.')?;
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|b| b.is_ascii_hexdigit());
    let is_staged = is_hash(owner) && (is_hash(suffix) || [PART, RECORD].contains(&suffix));
    u64::from_str_radix(owner, 16).ok().filter(|_| is_staged)
}

pub(crate) fn is_for_resuming(staged: &CStr) -> bool {
    [PART, RECORD].iter().any(|suffix| staged.to_bytes().ends_with(suffix.as_bytes()))
}

/// A hash that is equal for any two names that some filesystem folds into one. It ignores case,
/// Unicode normalisation, invisible characters, and the dots and spaces that Windows trims.
pub(crate) fn folded_hash(name: &[u8]) -> u64 {
    let end = name.iter().rposition(|byte| !b". ".contains(byte)).map_or(0, |last| last + 1);
    let name = &name[..end];
    let mut lowercase = [0; 255];
    if let (true, Some(lowercase)) = (name.is_ascii(), lowercase.get_mut(..name.len())) {
        lowercase.copy_from_slice(name);
        lowercase.make_ascii_lowercase();
        return hash(lowercase);
    }
    let is_invisible = |c: &char| {
        matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}')
            || matches!(c, '\u{2060}'..='\u{206f}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}')
    };
    let text = String::from_utf8_lossy(name);
    // Up and then down, because some letters, such as the Greek sigma, have two small forms.
    let letters = text.nfkd().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
    hash(letters.filter(|c| !is_invisible(c)).collect::<String>().as_bytes())
}

/// Whether FAT, NTFS or Samba might have given this name to another file, as its 8.3 short name.
pub(crate) fn may_be_short_name(name: &[u8]) -> bool {
    name.len() <= 12 && name.windows(2).any(|pair| pair[0] == b'~' && pair[1] != b'.')
}

/// The names of a listing, by their [`folded_hash`].
#[derive(Default)]
pub(crate) struct Index(Vec<(u32, u32)>);

fn short_hash(name: &CStr) -> u32 {
    let hash = folded_hash(name.to_bytes());
    (hash ^ hash >> 32) as u32
}

impl Index {
    pub fn of(names: &Listing) -> Self {
        let entries = names.iter().zip(0..).map(|((name, _), at)| (short_hash(name), at));
        let mut entries: Vec<_> = entries.collect();
        entries.sort_unstable();
        Self(entries)
    }

    /// The positions of all the names that may fold with `name`, and of a few others.
    pub fn candidates(&self, name: &CStr) -> impl Iterator<Item = usize> {
        let hash = short_hash(name);
        let from = &self.0[self.0.partition_point(|entry| entry.0 < hash)..];
        from.iter().take_while(move |entry| entry.0 == hash).map(|entry| entry.1 as usize)
    }

    /// The position of `name` in `names`, which this must be the index of.
    pub fn find(&self, names: &Listing, name: &CStr) -> Option<usize> {
        self.candidates(name).find(|&at| names.get(at).0 == name)
    }

    /// Whether the listing surely lacked `name`, however it is spelt.
    pub fn lacks(&self, name: &CStr) -> bool {
        self.candidates(name).next().is_none()
    }

    /// The groups of `names` that may fold into one name, each sorted.
    pub fn look_alikes<'n>(&self, names: &'n Listing) -> Vec<Vec<&'n CStr>> {
        let mut groups = Vec::new();
        for run in self.0.chunk_by(|a, b| a.0 == b.0).filter(|run| run.len() > 1) {
            let with_hash = |name: &'n CStr| (folded_hash(name.to_bytes()), name);
            let mut run: Vec<_> =
                run.iter().map(|it| with_hash(names.get(it.1 as usize).0)).collect();
            run.sort_unstable();
            let alike = run.chunk_by(|a, b| a.0 == b.0).filter(|group| group.len() > 1);
            groups.extend(alike.map(|group| group.iter().map(|it| it.1).collect::<Vec<_>>()));
        }
        groups
    }

    /// Whether no filesystem could take two of `names` for one.
    pub fn stay_distinct(&self, names: &Listing) -> bool {
        self.look_alikes(names).is_empty()
            && !names.iter().any(|(name, _)| may_be_short_name(name.to_bytes()))
    }
}

/// `names`, and after them those of `others` that are not among them.
pub(crate) fn union(mut names: Listing, others: &Listing) -> Listing {
    if !others.is_empty() {
        let index = Index::of(&names);
        for (name, kind) in others.iter() {
            if index.find(&names, name).is_none() {
                names.push(name, kind);
            }
        }
    }
    names
}

/// A name with a slash after it, which makes every call follow a symbolic link to a directory.
pub(crate) fn with_slash(name: &CStr) -> CString {
    CString::new([name.to_bytes(), b"/"].concat()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_that_any_filesystem_folds_have_one_hash() {
        let fold = |name: &str| folded_hash(name.as_bytes());
        let alike = [("NOTES", "notes"), ("a. ", "A"), ("e\u{301}", "\u{c9}"), ("\u{212a}", "k")];
        for (a, b) in alike.into_iter().chain([("Stra\u{df}e", "STRASSE"), ("a\u{200d}b", "ab")]) {
            assert_eq!(fold(a), fold(b), "{a} {b}");
        }
        for (a, b) in [("a", "b"), ("e", "\u{e9}"), (".a", "a"), ("a.b", "ab")] {
            assert_ne!(fold(a), fold(b), "{a} {b}");
        }
    }

    #[test]
    fn a_listing_stays_distinct_without_look_alikes_and_short_names() {
        let stays = |names: &[&CStr]| {
            let names: Listing = names.iter().map(|name| (*name, None)).collect();
            Index::of(&names).stay_distinct(&names)
        };
        assert!(stays(&[c"a", c"b~", c"\u{e9}t\u{e9}"]));
        assert!(!stays(&[c"a", c"b", c"A"]) && !stays(&[c"long name", c"LONGNA~1"]));
    }

    #[test]
    fn staged_names_of_version_1_are_recognised_with_either_mark() {
        assert_eq!(staged_name('.', b"a", PART), c".offcopy-sync1-af63dc4c8601ec8c.part");
        assert_eq!(staged_for(&staged_name('_', b"a", &random_digits())), Some(hash(b"a")));
        assert_eq!(staged_for(c".offcopy-sync1-notes"), None);
    }
}
