//! Rights on buckets, and on the keys in them that begin with a prefix.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::store::is_bucket_name;

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Right {
    Read,
    /// Adding objects, but not replacing, changing or deleting any.
    Append,
    ReadWrite,
}

#[derive(Clone, Debug, Default)]
pub struct Rights {
    is_unlimited: bool,
    /// By bucket, and then by prefix.
    rules: BTreeMap<String, BTreeMap<String, Right>>,
}

impl Rights {
    pub fn unlimited() -> Self {
        Self { is_unlimited: true, ..Self::default() }
    }

    /// Adds a rule for `BUCKET` or `BUCKET/PREFIX`, or says what is wrong with it.
    pub fn allow(&mut self, place: &str, right: Right) -> Result<(), String> {
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        if !is_bucket_name(bucket) {
            return Err(format!("{place:?} does not begin with a valid bucket name"));
        }
        if prefix.ends_with('*') {
            return Err(format!("{place:?} has a wildcard; leave it off, as this is a prefix"));
        }
        if prefix.split_inclusive('/').any(|name| matches!(name, "/" | "./" | "../")) {
            return Err(format!("no key can begin with {prefix:?}"));
        }
        match self.rules.entry(bucket.into()).or_default().insert(prefix.into(), right) {
            Some(other) if other != right => Err(format!("{place:?} is given two rights")),
            _ => Ok(()),
        }
    }

    /// The right on a key. Of the rules that match it, the one with the longest prefix counts.
    pub fn on(&self, bucket: &str, key: &str) -> Option<Right> {
        // Prefixes of one text sort by their length.
        let mut rules = self.rules.get(bucket).into_iter().flatten();
        let longest = rules.rfind(|(prefix, _)| key.starts_with(*prefix));
        self.or_unlimited(longest.map(|(_, right)| *right))
    }

    /// The greatest right on any key of a bucket.
    pub fn anywhere_in(&self, bucket: &str) -> Option<Right> {
        self.or_unlimited(self.rules.get(bucket).and_then(|rules| rules.values().max().copied()))
    }

    /// The right that holds on all keys of a bucket.
    pub fn everywhere_in(&self, bucket: &str) -> Option<Right> {
        let rules = self.rules.get(bucket).filter(|rules| rules.contains_key(""));
        self.or_unlimited(rules.and_then(|rules| rules.values().min().copied()))
    }

    pub fn is_empty(&self) -> bool {
        !self.is_unlimited && self.rules.is_empty()
    }

    fn or_unlimited(&self, right: Option<Right>) -> Option<Right> {
        if self.is_unlimited { Some(Right::ReadWrite) } else { right }
    }
}

#[cfg(test)]
mod tests {
    use super::Right::*;
    use super::*;

    #[test]
    fn the_longest_prefix_counts_and_a_bucket_is_no_prefix_of_another() {
        let mut rights = Rights::default();
        for (place, right) in [("site", ReadWrite), ("site/etc/", Read), ("logs/app/", Append)] {
            rights.allow(place, right).unwrap();
        }
        let asked =
            [("site", "a"), ("site", "etc/a"), ("site2", "a"), ("logs", "app"), ("logs", "app/")];
        let expected = [Some(ReadWrite), Some(Read), None, None, Some(Append)];
        assert_eq!(asked.map(|(bucket, key)| rights.on(bucket, key)), expected);
        assert_eq!(["site", "logs"].map(|b| rights.everywhere_in(b)), [Some(Read), None]);
        assert_eq!(
            ["site", "logs"].map(|b| rights.anywhere_in(b)),
            [Some(ReadWrite), Some(Append)]
        );
    }
}
