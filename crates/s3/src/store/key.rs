//! Bucket names and keys that are safe to use as paths.

use super::error::{Code, Result};

/// The directory, in the root and in each bucket, that holds the gateway's own files.
pub const PRIVATE: &str = ".offcopy-s3";
/// The same for VersityGW.
pub const VERSITY_PRIVATE: &str = ".sgwtmp";
/// How the name of a file begins that is staged beside its key, and not in that directory.
pub const STAGED_BESIDE: &str = ".offcopy-s3.staged-";
pub const LONGEST_KEY: usize = 1024;
const LONGEST_NAME: usize = 255;

/// Whether a name at the top of a bucket is hidden. Case is ignored as some filesystems ignore it.
pub fn is_private(name: &str) -> bool {
    // Through capitals, since they fold letters such as the long s to ASCII too.
    name.starts_with('.')
        && matches!(&*name.to_uppercase().to_ascii_lowercase(), PRIVATE | VERSITY_PRIVATE)
}

fn is_followed_by_24_digits(name: &str, prefix: &str) -> bool {
    let digits = name.strip_prefix(prefix).unwrap_or_default();
    digits.len() == 24 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn is_staged_beside(name: &str) -> bool {
    is_followed_by_24_digits(name, STAGED_BESIDE)
}

/// An NFS client gives such a name to a file that is removed or replaced while it is open.
pub fn is_nfs_leftover(name: &str) -> bool {
    is_followed_by_24_digits(name, ".nfs")
}

pub fn is_bucket_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    (3..=63).contains(&name.len())
        && name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || c == '-' || c == '.')
        && !name.contains("..")
        && name.parse::<std::net::Ipv4Addr>().is_err()
}

/// A key that names a file, or a directory if it ends in a slash, below its bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a>(&'a str);

impl<'a> Key<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        let names = || text.strip_suffix('/').unwrap_or(text).split('/');
        if text.len() > LONGEST_KEY || names().any(|name| name.len() > LONGEST_NAME) {
            let limits = "A key may have 1024 bytes, and 255 between two slashes.";
            return Err(Code::KeyTooLongError.because(limits));
        }
        if text.contains('\0') || names().any(|name| matches!(name, "" | "." | "..")) {
            let rule = "A key is a path: it cannot hold NUL, or a name that is empty, '.' or '..'.";
            return Err(Code::InvalidArgument.because(rule));
        }
        if names().next().is_some_and(is_private) || names().any(is_staged_beside) {
            return Err(Code::AccessDenied.because("This name is reserved for the gateway."));
        }
        Ok(Self(text))
    }

    pub fn as_str(self) -> &'a str {
        self.0
    }

    pub fn is_directory(self) -> bool {
        self.0.ends_with('/')
    }

    /// The directories that lead to it, each with its slash, and its own name without one.
    pub fn split(self) -> (&'a str, &'a str) {
        let path = self.0.strip_suffix('/').unwrap_or(self.0);
        path.split_at(path.rfind('/').map_or(0, |slash| slash + 1))
    }

    pub fn parent(self) -> Option<Self> {
        Some(Self(self.split().0)).filter(|parent| !parent.0.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_would_leave_its_bucket_or_alias_another_is_refused() {
        let long = "x".repeat(256);
        let aliases = ["", "/", "/a", "a//b", "a//", ".", "..", "../a", "a/../b", "a/./", "a\0"];
        for text in aliases.into_iter().chain([".offcopy-s3/x", ".SGWTMP", ".oﬀcopy-ſ3", &long])
        {
            assert!(Key::new(text).is_err(), "{text:?}");
        }
        assert_eq!(Key::new("a/..b/c/").unwrap().split(), ("a/..b/", "c"));
    }
}
