//! The lines of a list that a user has saved, whatever the editor.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Drops a byte order mark, and converts the UTF-16 that Windows tools write. Other bytes stay as
/// they are, since names need not be UTF-8.
pub fn decode(saved: &[u8], from0: bool) -> io::Result<Vec<u8>> {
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
pub fn entries(text: &[u8], from0: bool) -> impl Iterator<Item = &OsStr> {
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
