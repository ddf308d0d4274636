//! Directories in which several spellings reach one file.
//!
//! Keys are case-sensitive, but SMB shares, NTFS, and ext4 and ZFS on request fold case or Unicode
//! forms. There a PUT of `README` would replace `readme`. This can differ from one directory to the
//! next, so it is found out at each name, and without trusting inode numbers.

use std::borrow::Cow;

use rustix::io::Result;
use unicode_normalization::UnicodeNormalization;

use super::disk::{Dir, found};

/// A form that is the same for all spellings of a path.
pub fn folded(path: &str) -> Cow<'_, str> {
    match path.is_ascii() {
        true if !path.bytes().any(|byte| byte.is_ascii_uppercase()) => path.into(),
        true => path.to_ascii_lowercase().into(),
        false => path.to_uppercase().to_lowercase().nfd().collect::<String>().into(),
    }
}

/// Other spellings, of which one at least reaches the same file in a directory that folds names.
fn other_spellings(name: &str) -> Vec<String> {
    let mut others = match name.bytes().find(u8::is_ascii_alphabetic) {
        Some(letter) if letter.is_ascii_lowercase() => vec![name.to_ascii_uppercase()],
        Some(_) => vec![name.to_ascii_lowercase()],
        // Windows drops dots and spaces from the end.
        None if name.is_ascii() => vec![name.trim_end_matches(['.', ' ']).into()],
        None => vec![name.to_uppercase(), name.to_lowercase()],
    };
    if !name.is_ascii() {
        others.extend([name.nfc().collect(), name.nfd().collect()]);
    }
    others.retain(|other| other != name && !other.is_empty());
    others
}

/// Whether `name`, which has been found in `dir`, reaches an entry that is spelled otherwise.
pub fn is_misspelled(dir: &Dir, name: &str) -> Result<bool> {
    for other in other_spellings(name) {
        if found(dir.stat(&other))?.is_some() {
            // Either the directory folds names or it has both. Only its listing tells.
            return dir.all_entries(|listed, _| listed.to_bytes() != name.as_bytes());
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_spellings_fold_alike() {
        assert_eq!(folded("Caf\u{e9}/A"), folded("CAFE\u{301}/a"));
        assert_eq!(folded("\u{17f}"), folded("S"));
        assert_ne!(folded("cafe"), folded("caf\u{e9}"));
    }

    #[test]
    fn case_and_unicode_form_are_each_tried() {
        assert_eq!(other_spellings("a\u{e9}"), ["A\u{e9}", "ae\u{301}"]);
        assert_eq!(other_spellings("\u{416}"), ["\u{436}"]);
        assert_eq!((other_spellings("12"), other_spellings("12.")), (vec![], vec!["12".into()]));
    }
}
