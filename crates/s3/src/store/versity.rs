//! Reading the extended attributes of a root that VersityGW wrote. Nothing here writes them.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};

use offcopy_core::Metadata;
use rustix::io::{Errno, Result};

use super::digest::{Algorithm, Checksum};
use super::disk::{Dir, found};
use super::key::VERSITY_PRIVATE;
use super::record::{Content, Details, HEADERS, Record, stamp};
use super::xattr;

/// Marks an object, and tells a directory that is one from a directory that only holds others.
pub const ETAG: &CStr = c"user.etag";

/// VersityGW's attributes as a record. They name no size or time, so they are believed for a file
/// last modified before `since`, when this gateway took the root over.
pub fn record(fd: BorrowedFd<'_>, stat: &Metadata, since: (i64, u32)) -> Result<Option<Record>> {
    let Some(etag) = xattr::get(fd, ETAG)? else { return Ok(None) };
    let etag = String::from_utf8_lossy(&etag).trim_matches('"').to_owned();
    let (mut details, mut checksum) = (Details::default(), None);
    let labels = &mut details.labels;
    for name in xattr::names(fd)? {
        let Some(short) = name.to_str().ok().and_then(|name| name.strip_prefix("user.")) else {
            continue;
        };
        let text = || Ok::<_, Errno>(xattr::get(fd, &name)?.unwrap_or_default());
        match (short, short.strip_prefix("X-Amz-Meta.")) {
            ("metadata", _) => {
                labels.metadata = serde_json::from_slice(&text()?).unwrap_or_default();
            }
            ("X-Amz-Tagging", _) => {
                labels.tags = serde_json::from_slice(&text()?).unwrap_or_default();
            }
            ("checksums", _) => checksum = parse_checksum(&text()?),
            // Older versions gave each item an attribute.
            (_, Some(item)) => {
                labels.metadata.insert(item.into(), String::from_utf8_lossy(&text()?).into());
            }
            _ if HEADERS.contains(&short) => {
                labels.headers.insert(short.into(), String::from_utf8_lossy(&text()?).into());
            }
            _ => {}
        }
    }
    let is_etag = !etag.is_empty() && etag.bytes().all(|byte| byte.is_ascii_graphic());
    let is_unedited = stat.is_dir() || (stat.modified.seconds, stat.modified.nanos) < since;
    Ok(Some(Record {
        stamp: if is_unedited { stamp(stat) } else { (u64::MAX, 0, 0) },
        ..Record::new(stat, is_etag.then_some(Content { etag, checksum }), details)
    }))
}

fn parse_checksum(text: &[u8]) -> Option<Checksum> {
    let fields: serde_json::Value = serde_json::from_slice(text).ok()?;
    let algorithm = Algorithm::named(fields["Algorithm"].as_str()?)?;
    let checksum = Checksum { algorithm, value: fields[algorithm.name()].as_str()?.into() };
    (checksum.is_composite() == (fields["Type"] == "COMPOSITE")).then_some(checksum)
}

/// What VersityGW has recorded for a bucket that this gateway does not honour.
pub fn unhonoured(bucket: &Dir) -> Vec<&'static str> {
    let settings = [
        (c"user.policy", "a policy"),
        (c"user.versioning", "versions"),
        (c"user.bucket-lock", "object lock"),
        (c"user.cors", "CORS rules"),
        (c"user.website", "a website"),
    ];
    let value = |name| xattr::get(bucket.as_fd(), name).ok().flatten();
    let is_set = |name| value(name).is_some_and(|value| !value.is_empty());
    let mut ignored: Vec<_> =
        settings.into_iter().filter(|(name, _)| is_set(name)).map(|(_, what)| what).collect();
    let acl = value(c"user.acl").and_then(|text| serde_json::from_slice(&text).ok());
    let acl: serde_json::Value = acl.unwrap_or_default();
    let grantees = acl["Grantees"].as_array().map_or(&[][..], Vec::as_slice);
    if grantees.iter().any(|grantee| grantee["Access"] != acl["Owner"]) {
        ignored.push("an ACL");
    }
    let uploads = found(bucket.descend(&format!("{VERSITY_PRIVATE}/multipart/")));
    if uploads.ok().flatten().is_some_and(|dir| dir.names().is_ok_and(|names| !names.is_empty())) {
        ignored.push("unfinished uploads");
    }
    ignored
}
