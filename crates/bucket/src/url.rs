//! `s3://bucket/prefix`.

use std::fmt;

/// The longest key that S3 takes, in bytes.
pub(crate) const LONGEST_KEY: usize = 1024;

/// A bucket, or a key or prefix in one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub(crate) bucket: String,
    /// Without a slash at its end; empty for the whole bucket.
    pub(crate) key: String,
}

impl Url {
    /// Reads what follows `s3://`. As for the AWS CLI, nothing in it is percent-encoded. The error
    /// says what is wrong.
    pub fn parse(rest: &[u8]) -> Result<Self, &'static str> {
        let rest = str::from_utf8(rest).map_err(|_| "a key must be UTF-8")?;
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        if !bucket.starts_with(char::is_alphanumeric) || !bucket.bytes().all(is_plain) {
            return Err(
                "a bucket is written s3://bucket/prefix, and its name has only letters, digits, '.', '-' and '_'",
            );
        }
        let key = key.trim_end_matches('/');
        if !key.is_empty() && key.split('/').any(|name| ["", ".", ".."].contains(&name)) {
            return Err("a prefix cannot have an empty, '.' or '..' component");
        }
        if key.len() >= LONGEST_KEY {
            return Err("a key has at most 1,024 bytes");
        }
        Ok(Self { bucket: bucket.into(), key: key.into() })
    }

    /// Whether `other` is the same, or lies below it.
    pub(crate) fn holds(&self, other: &Self) -> bool {
        let below = other.key.strip_prefix(&self.key);
        let is_whole = |rest: &str| self.key.is_empty() || rest.is_empty() || rest.starts_with('/');
        self.bucket == other.bucket && below.is_some_and(is_whole)
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.key.is_empty() { "" } else { "/" };
        write!(f, "s3://{}{slash}{}", self.bucket, self.key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_holds_only_whole_components() {
        let holds = |a: &str, b: &str| {
            Url::parse(a.as_bytes()).unwrap().holds(&Url::parse(b.as_bytes()).unwrap())
        };
        assert!(holds("b", "b/a") && holds("b/a/", "b/a") && holds("b/a", "b/a/c"));
        assert!(!holds("b/a", "b/ac") && !holds("b/a", "c/a") && !holds("b/a", "b"));
    }

    #[test]
    fn what_could_change_the_request_is_refused() {
        for bad in ["", "/a", "..", "a@b/c", "a?b", "b//a", "b/a/../c", "b/./a"] {
            assert!(Url::parse(bad.as_bytes()).is_err(), "{bad}");
        }
        assert_eq!(Url::parse(b"b/a %2F?#/").unwrap().to_string(), "s3://b/a %2F?#");
    }
}
