//! The `If-*` conditions of reads, writes and removals.

use super::error::{Code, Error, Result};
use super::record::Summary;

#[derive(Clone, Debug, Default)]
pub struct Conditions {
    /// `*`, or a list of ETags with or without their quotes.
    pub if_match: Option<String>,
    pub if_none_match: Option<String>,
    /// In seconds since 1970, as are the other times.
    pub if_modified_since: Option<i64>,
    pub if_unmodified_since: Option<i64>,
    pub if_modified_at: Option<i64>,
    pub if_size: Option<u64>,
    /// Whether the writer may only add objects, and not replace any.
    pub is_append_only: bool,
}

pub fn no_such_key() -> Error {
    Code::NoSuchKey.because("The specified key does not exist.")
}

fn names(list: &str, etag: &str, weak_counts: bool) -> bool {
    list.split(',').map(str::trim).any(|item| {
        let item = item.strip_prefix("W/").filter(|_| weak_counts).unwrap_or(item);
        item == "*" || item.trim_matches('"') == etag
    })
}

fn failed() -> Error {
    Code::PreconditionFailed.because("At least one of the preconditions did not hold.")
}

impl Conditions {
    /// In the order of RFC 9110, where a condition on the ETag overrides one on the time.
    pub fn check_read(&self, object: &Summary) -> Result<()> {
        let modified = object.modified.seconds;
        let is_expected = match &self.if_match {
            Some(list) => names(list, &object.etag, false),
            None => self.if_unmodified_since.is_none_or(|since| modified <= since),
        };
        if !is_expected
            || self.if_modified_at.is_some_and(|at| at != modified)
            || self.if_size.is_some_and(|size| size != object.size)
        {
            return Err(failed());
        }
        let is_news = match &self.if_none_match {
            Some(list) => !names(list, &object.etag, true),
            None => self.if_modified_since.is_none_or(|since| modified > since),
        };
        if is_news { Ok(()) } else { Err(Code::NotModified.because("Not Modified")) }
    }

    /// For everything but GET and HEAD, which alone can answer "not modified".
    pub fn check(&self, object: Option<&Summary>) -> Result<()> {
        match object {
            Some(object) => self.check_read(object).map_err(|_| failed()),
            None if self.if_match.is_some() => Err(no_such_key()),
            None => Ok(()),
        }
    }
}
