//! Tells operands that name another host or a bucket, such as `user@host:path`, from local names
//! with a colon.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use offcopy_remote::Host;

#[cfg(feature = "bucket")]
use crate::bucket::{Operands, Url};
use crate::quote::shell_word;

/// A path on another host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Far {
    pub host: Host,
    pub path: OsString,
}

impl Far {
    /// Reads `[user@]host:path`.
    pub(crate) fn parse(operand: &[u8]) -> Option<Self> {
        let before = operand.split(|byte| b":[".contains(byte)).next()?;
        let user_end = before.iter().rposition(|&byte| byte == b'@');
        let (name, path) = split_host(&operand[user_end.map_or(0, |end| end + 1)..])?;
        let user = user_end.map(|end| String::from_utf8(before[..end].into())).transpose().ok()?;
        let host = Host { user, name: String::from_utf8(name.into()).ok()?, port: None };
        Some(Self {
            host,
            path: OsStr::from_bytes(if path.is_empty() { b"." } else { path }).into(),
        })
    }

    /// Reads what follows `ssh://`. As for git, `/~/` starts at the home directory.
    fn parse_url(rest: &[u8]) -> Option<Self> {
        let (place, path) =
            rest.split_at(rest.iter().position(|&byte| byte == b'/').unwrap_or(rest.len()));
        let Self { host, path: port } = Self::parse(&[place, b":"].concat())?;
        let port = port.to_str()?.strip_suffix(':').map(str::parse).transpose().ok()?;
        let path = path.strip_prefix(b"/").filter(|it| it.starts_with(b"~")).unwrap_or(path);
        let path = OsStr::from_bytes(if path.is_empty() { b"." } else { path }).into();
        Some(Self { host: Host { port, ..host }, path })
    }

    /// How messages write it.
    pub fn shown(&self) -> std::path::PathBuf {
        OsString::from_iter([format!("{}:", self.host).as_ref(), &*self.path]).into()
    }
}

pub enum Place {
    /// With a warning, if the name is new and could have meant a host.
    Local(Option<String>),
    Far(Far),
    #[cfg(feature = "bucket")]
    Bucket(Url),
}

/// Where the two operands of a sync or a comparison are.
pub enum Ends {
    Local,
    /// With the position of the one that is on another host.
    Host(usize, Far),
    #[cfg(feature = "bucket")]
    Bucket(Operands),
}

impl Ends {
    /// The error says why the second operand cannot go with the first.
    #[cfg_attr(not(feature = "bucket"), expect(unused_variables))]
    pub fn of(places: [Place; 2], [first, second]: [&Path; 2]) -> Result<Self, String> {
        Ok(match places {
            [Place::Local(_), Place::Local(_)] => Self::Local,
            [Place::Far(far), Place::Local(_)] => Self::Host(0, far),
            [Place::Local(_), Place::Far(far)] => Self::Host(1, far),
            [Place::Far(_), Place::Far(_)] => {
                return Err("it names another host, and only one operand may".into());
            }
            #[cfg(feature = "bucket")]
            places => Self::Bucket(match places {
                [Place::Local(_), Place::Bucket(url)] => Operands::Upload(first.into(), url),
                [Place::Bucket(url), Place::Local(_)] => Operands::Download(url, second.into()),
                [Place::Bucket(first), Place::Bucket(second)] => Operands::Between(first, second),
                _ => return Err(
                    "a bucket and another host cannot be the two ends; run offcopy on that host"
                        .into(),
                ),
            }),
        })
    }
}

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

/// What follows `s3://`, if the operand is spelt like a bucket.
pub fn bucket_in(operand: &Path) -> Option<&[u8]> {
    operand.as_os_str().as_bytes().strip_prefix(b"s3://")
}

/// For `sync`, `cmp` and `probe`. The error says why an operand cannot be used.
pub fn locate(operand: &Path) -> Result<Place, String> {
    let bytes = operand.as_os_str().as_bytes();
    let word = |pieces: &[&[u8]]| shell_word(OsStr::from_bytes(&pieces.concat()));
    let exists = || {
        let first = bytes.split(|&byte| byte == b'/').next().unwrap_or(bytes);
        Path::new(OsStr::from_bytes(first)).symlink_metadata().is_ok()
    };
    match form(bytes) {
        Form::Local => Ok(Place::Local(None)),
        _ if exists() => Ok(Place::Local(None)),
        #[cfg(feature = "bucket")]
        _ if let Some(rest) = bucket_in(operand) => Ok(Place::Bucket(Url::parse(rest)?)),
        #[cfg(not(feature = "bucket"))]
        _ if bucket_in(operand).is_some() => {
            Err("this offcopy was built without the feature for buckets".into())
        }
        Form::Far => {
            let is_url =
                |far: &Far| far.host.user.is_none() && far.path.as_bytes().starts_with(b"//");
            let far = match bytes.strip_prefix(b"ssh://") {
                Some(rest) => Far::parse_url(rest),
                None => Far::parse(bytes).filter(|far| !is_url(far)),
            };
            far.map(Place::Far).ok_or_else(|| {
                let local = word(&[b"./", bytes]);
                format!("another host is written host:/path or ssh://[user@]host[:port]/path, and this local name {local}")
            })
        }
        Form::Ambiguous { host, path } => {
            let far = match path {
                b"" | b"~" => word(&[host, b":~/"]),
                _ => word(&[host, b":~/", path]),
            };
            let (given, local) = (word(&[bytes]), word(&[b"./", bytes]));
            Ok(Place::Local(Some(format!(
                "{given} is taken as the local name {local}; a path on a host is written {far}"
            ))))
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
    fn a_far_operand_has_a_user_a_host_a_port_and_a_path() {
        let read = |operand: &str| match locate(operand.as_ref()) {
            Ok(Place::Far(far)) => format!("{} {:?}", far.shown().display(), far.host.port),
            _ => "refused".into(),
        };
        let cases = [
            ("a@b.org@nas:a@b", "a@b.org@nas:a@b None"),
            ("me@nas:", "me@nas:. None"),
            ("[::1]:/a", "[::1]:/a None"),
            ("ssh://me@nas:2222/a:b", "me@nas:/a:b Some(2222)"),
            ("ssh://[::1]/~/a", "[::1]:~/a None"),
            ("ssh://nas:99999/a", "refused"),
            ("ssh://-oX/a", "refused"),
            ("gs://bucket/a", "refused"),
        ];
        cases.iter().for_each(|(operand, wanted)| assert_eq!(read(operand), *wanted));
    }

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
