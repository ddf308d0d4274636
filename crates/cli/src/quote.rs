//! Names in messages, quoted so that a shell would read them back and a terminal only shows them.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

/// Whether the user's locale is installed and is UTF-8.
#[allow(unsafe_code)]
fn locale_is_utf8() -> bool {
    static UTF8: OnceLock<bool> = OnceLock::new();
    // SAFETY: the locale object is checked for null, is private to this call, and outlives the
    // string that `nl_langinfo_l` returns, which is never null.
    *UTF8.get_or_init(|| unsafe {
        let locale = libc::newlocale(libc::LC_ALL_MASK, c"".as_ptr(), std::ptr::null_mut());
        if locale.is_null() {
            return false;
        }
        let utf8 = std::ffi::CStr::from_ptr(libc::nl_langinfo_l(libc::CODESET, locale)) == c"UTF-8";
        libc::freelocale(locale);
        utf8
    })
}

/// Whether a terminal would act on this character, or reorder the text around it.
fn is_control(c: char) -> bool {
    let sets_direction = matches!(
        c,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    c.is_control() || sets_direction || matches!(c, '\u{2028}' | '\u{2029}')
}

/// Splits a name into characters that can be shown and bytes that cannot.
pub fn pieces(name: &[u8]) -> Vec<Result<char, u8>> {
    let printable = |c: char| match c {
        '\u{fffe}' | '\u{ffff}' => false,
        _ => !is_control(c) && (c.is_ascii() || locale_is_utf8()),
    };
    let mut pieces = Vec::with_capacity(name.len());
    for chunk in name.utf8_chunks() {
        for c in chunk.valid().chars() {
            match printable(c) {
                true => pieces.push(Ok(c)),
                false => pieces.extend(c.encode_utf8(&mut [0; 4]).bytes().map(Err)),
            }
        }
        pieces.extend(chunk.invalid().iter().copied().map(Err));
    }
    pieces
}

fn push_escape(text: &mut String, byte: u8) {
    let _ = match byte {
        7..=13 => write!(text, "\\{}", char::from(b"abtnvfr"[usize::from(byte) - 7])),
        _ => write!(text, "\\{byte:03o}"),
    };
}

/// A file name, always in quotes.
pub fn quoted(name: impl AsRef<OsStr>) -> String {
    let pieces = pieces(name.as_ref().as_bytes());
    let suits_double_quotes = |(index, piece): (usize, &Result<char, u8>)| match *piece {
        Ok('#' | '~') => index == 0,
        Ok(c) => !c.is_ascii() || c.is_ascii_alphanumeric() || " '%+,-./:@]_".contains(c),
        Err(_) => false,
    };
    if pieces.contains(&Ok('\'')) && pieces.iter().enumerate().all(suits_double_quotes) {
        return format!("\"{}\"", pieces.iter().flatten().collect::<String>());
    }
    let mut text = String::from("'");
    let mut escaping = false;
    for piece in pieces {
        match piece {
            Ok('\'') => text.push_str("'\\''"),
            Ok(c) if escaping => text.extend(['\'', '\'', c]),
            Ok(c) => text.push(c),
            Err(byte) => {
                text.push_str(if escaping { "" } else { "'$'" });
                push_escape(&mut text, byte);
            }
        }
        escaping = piece.is_err();
    }
    text + "'"
}

/// A word of a command that the user is meant to paste. Any shell reads it back unchanged.
pub fn shell_word(word: impl AsRef<OsStr>) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "+,-./:@_".contains(c);
    match word.as_ref().to_str() {
        Some(text) if !text.is_empty() && text.chars().all(is_plain) => text.into(),
        _ => quoted(word),
    }
}

/// A file name, in quotes only where GNU's tools put them. That leaves braces bare, which a shell
/// would expand, so commands take [`shell_word`].
pub fn quoted_if_needed(name: impl AsRef<OsStr>) -> String {
    let pieces = pieces(name.as_ref().as_bytes());
    let is_plain = |(index, piece): (usize, &Result<char, u8>)| match *piece {
        Ok('#' | '~') => index > 0,
        Ok('{' | '}') => pieces.len() > 1,
        Ok(c) => !c.is_ascii() || c.is_ascii_alphanumeric() || "%+,-./@]_".contains(c),
        Err(_) => false,
    };
    match !pieces.is_empty() && pieces.iter().enumerate().all(is_plain) {
        true => pieces.iter().flatten().collect(),
        false => quoted(name),
    }
}

/// A word that is not a file name, in the locale's quotation marks.
pub fn quoted_word(word: impl AsRef<OsStr>) -> String {
    let (open, close) = if locale_is_utf8() { ('‘', '’') } else { ('\'', '\'') };
    let mut text = String::from(open);
    for piece in pieces(word.as_ref().as_bytes()) {
        match piece {
            Ok(c) if c == '\\' || c == close => text.extend(['\\', c]),
            Ok(c) => text.push(c),
            Err(byte) => push_escape(&mut text, byte),
        }
    }
    text.push(close);
    text
}

/// Text from elsewhere, with whatever a terminal would act on escaped.
pub fn harmless(text: impl AsRef<OsStr>) -> String {
    let mut shown = String::new();
    for piece in pieces(text.as_ref().as_bytes()) {
        match piece {
            Ok(c) => shown.push(c),
            Err(byte) => push_escape(&mut shown, byte),
        }
    }
    shown
}

/// One line of JSON, with the controls that JSON allows in strings written as escapes.
pub fn harmless_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in json.chars() {
        match is_control(c) {
            true => _ = write!(shown, "\\u{:04x}", u32::from(c)),
            false => shown.push(c),
        }
    }
    shown
}
