//! Tells operands that name another host, such as `user@host:path`, from local names with a colon.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::quote::shell_word;

#[derive(Debug, PartialEq, Eq)]
enum Form<'a> {
    Local,
    /// A local name, though scp and rsync would take it for a path on a host.
    Ambiguous {
        host: &'a [u8],
        path: &'a [u8],
    },
    Far,
}

/// For `sync`, `cmp` and `probe`. The error says why a far operand cannot be used. A local one
/// comes with a warning if it is new and could have meant a host.
pub fn require_local(operand: &Path) -> Result<Option<String>, String> {
    let bytes = operand.as_os_str().as_bytes();
    let word = |pieces: &[&[u8]]| shell_word(OsStr::from_bytes(&pieces.concat()));
    let exists = || {
        let first = bytes.split(|&byte| byte == b'/').next().unwrap_or(bytes);
        Path::new(OsStr::from_bytes(first)).symlink_metadata().is_ok()
    };
    match form(bytes) {
        Form::Local => Ok(None),
        _ if exists() => Ok(None),
        Form::Far => Err(format!(
            "it names another host, and offcopy reaches only mounted storage; for a local name, \
             write {}",
            word(&[b"./", bytes])
        )),
        Form::Ambiguous { host, path } => {
            let far = match path {
                b"" | b"~" => word(&[host, b":~/"]),
                _ => word(&[host, b":~/", path]),
            };
            let (given, local) = (word(&[bytes]), word(&[b"./", bytes]));
            Ok(Some(format!(
                "{given} is taken as the local name {local}; a path on a host is written {far}"
            )))
        }
    }
}

/// What an operand is by its spelling alone. `ssh://host/path` has the form of `host:/path`.
fn form(operand: &[u8]) -> Form<'_> {
    let Some(first_colon) = operand.iter().position(|&byte| byte == b':') else {
        return Form::Local;
    };
    let (before, after) = (&operand[..first_colon], &operand[first_colon + 1..]);
    let is_time =
        [before.last(), after.first()].iter().all(|it| it.is_some_and(u8::is_ascii_digit));
    if is_time || before.contains(&b'/') {
        return Form::Local;
    }
    let user_end = before.iter().rposition(|&byte| byte == b'@');
    let has_bad_user = user_end.is_some_and(|end| end == 0 || before[..end].contains(&b' '));
    match split_host(&operand[user_end.map_or(0, |end| end + 1)..]) {
        Some(_) if has_bad_user => Form::Local,
        Some((_, path)) if user_end.is_some() || is_far_path(path) => Form::Far,
        Some((host, path)) => Form::Ambiguous { host, path },
        None => Form::Local,
    }
}

/// Splits `host:path`, where the host is a name, an IPv4 address, or an IPv6 address in brackets.
fn split_host(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let span = |text: &[u8], others: &[u8]| {
        text.iter().take_while(|byte| byte.is_ascii_alphanumeric() || others.contains(byte)).count()
    };
    let end = match text {
        [b'[', address @ ..] => {
            let length = span(address, b":.%");
            (address.get(length) == Some(&b']')).then_some(length + 2)?
        }
        [b'.' | b'-' | b':', ..] => return None,
        _ => span(text, b".-_"),
    };
    Some((&text[..end], text[end..].strip_prefix(b":")?))
}

/// Whether `host:path` is far without a user. `host:name` and `host:name/` could be one new name.
fn is_far_path(path: &[u8]) -> bool {
    let components = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
    path.starts_with(b"/") || path.starts_with(b"~/") || components.count() > 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operands_are_far_local_or_ambiguous_by_their_form() {
        let far = "ssh://me@nas:2222/a s3://bucket me@nas:a me@nas: a@b.org@nas:a nas:/a nas:/ \
                   nas:~/a nas:a/b 10.0.0.1:/a [::1]:/a me@[fe80::1%eth0]:a";
        for operand in far.split(' ') {
            assert_eq!(form(operand.as_bytes()), Form::Far, "{operand}");
        }
        let local = "plain|./a:b|/a:b/c|d/me@nas:a|home@2026-12-26T06:00|06:00/a|:a/b|@nas:a|me@:a|\
                     my notes:a/b|me at@nas:a|a,b:c|.a:b|[a:b|";
        for operand in local.split('|') {
            assert_eq!(form(operand.as_bytes()), Form::Local, "{operand}");
        }
        for path in ["", "a", "a/", "~", "a:b"].map(str::as_bytes) {
            assert_eq!(form(&[b"nas:", path].concat()), Form::Ambiguous { host: b"nas", path });
        }
    }
}
