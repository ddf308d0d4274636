//! A directory of a bucket that is being walked.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use offcopy_core::Metadata;
use offcopy_core::unstable::end::Parent;
use offcopy_core::unstable::sys::Errno;

use super::scan::{Node, Query};
use super::table::Table;
use crate::client::Client;

pub(crate) struct Directory {
    client: Arc<Client>,
    /// Empty, or ends in a slash.
    pub(super) prefix: String,
    /// 0 for the one that holds the operand, whose names are whole URLs.
    pub(super) depth: usize,
    pub(super) table: Mutex<Table>,
    pub(super) below: Mutex<BTreeMap<Box<str>, Node>>,
    pub(super) skipped: Vec<(String, &'static str)>,
    pub(super) is_new: bool,
    /// Whether the table has anything that the cache lacks.
    pub(super) has_news: AtomicBool,
}

impl Directory {
    pub(super) fn new(client: &Arc<Client>, (prefix, depth): (String, usize), node: Node) -> Self {
        let (table, below, skipped) = (node.table.into(), node.below.into(), node.skipped);
        Self {
            client: Arc::clone(client),
            prefix,
            depth,
            table,
            below,
            skipped,
            is_new: false,
            has_news: false.into(),
        }
    }

    /// What a name is in the table, and what follows the prefix in its key. `None` if no key can
    /// have it.
    pub(super) fn within<'n>(&self, name: &'n CStr) -> Option<&'n str> {
        let name = name.to_str().ok()?.trim_end_matches("/.").trim_end_matches('/');
        if self.depth > 0 {
            return Some(name);
        }
        let rest = name.strip_prefix("s3://")?.strip_prefix(&self.client.bucket)?;
        rest.strip_prefix('/').or(rest.is_empty().then_some(rest))
    }

    /// The prefix of the keys below `name`.
    pub(super) fn prefix_of(&self, name: &str) -> String {
        format!("{}{name}{}", self.prefix, if name.is_empty() { "" } else { "/" })
    }
}

impl Parent for Directory {
    fn path_of(&self, name: &CStr) -> PathBuf {
        let name = OsStr::from_bytes(name.to_bytes());
        if self.depth == 0 {
            return name.into();
        }
        let own = PathBuf::from(
            format!("s3://{}/{}", self.client.bucket, self.prefix).trim_end_matches('/'),
        );
        if name.is_empty() { own } else { own.join(name) }
    }

    fn depth(&self) -> usize {
        self.depth
    }

    /// Only policies ask this, and those of a sync with a bucket have no need to.
    fn metadata_of(&self, _: &CStr, _: bool) -> Result<Metadata, Errno> {
        Err(Errno::NOTSUP)
    }

    fn names_in(&self, name: &CStr, each: &mut dyn FnMut(&CStr) -> bool) -> Result<(), Errno> {
        let prefix = self.prefix_of(self.within(name).ok_or(Errno::NOENT)?);
        let mut query = Query { prefix, is_delimited: true, ..Query::default() };
        loop {
            let page = query.fetch(&self.client).map_err(|_| Errno::IO)?;
            let names = page
                .items
                .iter()
                .map(|(key, _)| &key[query.prefix.len()..])
                .filter(|name| !name.is_empty());
            let goes_on = names
                .map(|name| CString::new(name.trim_end_matches('/')).unwrap_or_default())
                .all(|name| each(&name));
            query.token = page.next;
            if !goes_on || query.token.is_none() {
                return Ok(());
            }
        }
    }
}
