//! Pages of keys in exact byte order. A page reads only the directories that its keys lie in.

use std::sync::Arc;
use std::time::Instant;

use offcopy_core::Kind;
use rustix::io::Errno;

use super::bucket::Bucket;
use super::disk::{Dir, found, stale_as_missing};
use super::error::{Doing, Result};
use super::key::{Key, LONGEST_KEY, is_nfs_leftover, is_private, is_staged_beside};
use super::lookup::{End, is_marked};
use super::record::Summary;
use super::root::Store;
use super::windows::Window;

#[derive(Clone, Copy, Debug, Default)]
pub struct Query<'a> {
    pub prefix: &'a str,
    /// Empty for none.
    pub delimiter: &'a str,
    /// Only keys and common prefixes that sort after this are listed.
    pub after: &'a str,
    pub limit: usize,
    /// What all pages of one listing have in common, if the client's token carries that.
    pub listing_id: Option<&'a str>,
}

impl Query<'_> {
    /// The common prefix that a key is rolled up into.
    pub(super) fn group<'k>(&self, key: &'k str) -> Option<&'k str> {
        let rest = key.strip_prefix(self.prefix).filter(|_| !self.delimiter.is_empty())?;
        Some(&key[..self.prefix.len() + rest.find(self.delimiter)? + self.delimiter.len()])
    }
}

pub struct Page<T> {
    pub items: Vec<(String, T)>,
    pub prefixes: Vec<String>,
    pub is_truncated: bool,
}

impl<T> Page<T> {
    pub(super) fn new() -> Self {
        Self { items: Vec::new(), prefixes: Vec::new(), is_truncated: false }
    }

    /// Says whether one more entry fits, and notes that one was left out if not.
    pub(super) fn has_room(&mut self, limit: usize) -> bool {
        let has_room = self.items.len() + self.prefixes.len() < limit;
        self.is_truncated = !has_room && limit > 0;
        has_room
    }

    /// Where the next page starts, if there is one.
    pub fn next_after(&self) -> Option<&String> {
        let last = self.items.last().map(|(key, _)| key).max(self.prefixes.last());
        last.filter(|_| self.is_truncated)
    }
}

struct Walk<'a> {
    bucket: &'a Bucket<'a>,
    query: Query<'a>,
    /// Everything that sorts before this has been dealt with.
    from: Vec<u8>,
    /// When the listing's first page was asked for.
    began: Instant,
    page: Page<Summary>,
    is_done: bool,
}

/// Sorts right after `key` itself.
fn just_after(key: &str) -> Vec<u8> {
    [key.as_bytes(), &[0]].concat()
}

/// Sorts after every key that begins with `prefix`, as UTF-8 never has this byte.
fn after_all(prefix: &str) -> Vec<u8> {
    [prefix.as_bytes(), &[0xFF]].concat()
}

fn open_directory(parent: &Dir, name: &str) -> Result<Option<Dir>> {
    match found(parent.dir(name)) {
        Err(Errno::ACCESS) if name == "lost+found" => Ok(None),
        // Any other must fail the listing: a client that syncs would take its keys for deleted.
        opened => opened.doing("list a directory of the bucket"),
    }
}

impl Walk<'_> {
    fn skip_to(&mut self, to: Vec<u8>) {
        if to > self.from {
            self.from = to;
        }
    }

    /// Lists the keys in `dir`, which all begin with `base`.
    fn directory(&mut self, dir: &Dir, base: &str) -> Result<()> {
        let (windows, path) = (&self.bucket.store.windows, format!("{}/{base}", self.bucket.name));
        let mut window: Option<Arc<Window>> = None;
        self.skip_to(just_after(base));
        while !self.is_done
            && let Some(rest) = self.from.strip_prefix(base.as_bytes())
            && rest != [0xFF]
        {
            // A directory sorts before a place inside it, and is entered unless that place is its end.
            let from = match rest.iter().position(|&byte| byte == b'/') {
                Some(slash) if rest[slash + 1..] != [0xFF] => &rest[..=slash],
                _ => rest,
            };
            let names = match window.take().filter(|names| names.covers(from)) {
                Some(names) => names,
                None => match found(windows.get((dir, &path), from, self.began)) {
                    Ok(Some(names)) => names,
                    gone => return gone.map(drop).doing("list a directory of the bucket"),
                },
            };
            let Some(name) = names.first(from) else { break };
            self.entry(dir, &name, &format!("{base}{name}"))?;
            window = Some(names);
        }
        Ok(())
    }

    fn entry(&mut self, dir: &Dir, name: &str, key: &str) -> Result<()> {
        let directory_name = name.strip_suffix('/');
        if !key.starts_with(self.query.prefix) {
            self.is_done = true;
        } else if self.bucket.is_hidden(key) {
        } else if let Some(group) = self.query.group(key) {
            let is_real = match directory_name {
                Some(name) => self.bucket.is_or_has_key(dir, name, key)?,
                None => found(dir.stat(name)).doing("stat the object")?.is_some(),
            };
            if is_real && group > self.query.after && self.has_room() {
                self.page.prefixes.push(group.into());
            }
            if is_real {
                self.skip_to(after_all(group));
            }
        } else {
            self.object(dir, key)?;
            if let Some(name) = directory_name
                && let Some(inner) = open_directory(dir, name)?
            {
                self.directory(&inner, key)?;
            }
        }
        self.skip_to(if directory_name.is_some() { after_all(key) } else { just_after(key) });
        Ok(())
    }

    fn object(&mut self, dir: &Dir, key: &str) -> Result<()> {
        if key.as_bytes() >= self.from.as_slice()
            && let Ok(path) = Key::new(key)
            && let Some((_, Some(found))) =
                self.bucket.find_in(dir, path.split().1, path.is_directory())?
            && self.has_room()
        {
            self.page.items.push((key.into(), found.summary()));
        }
        Ok(())
    }

    fn has_room(&mut self) -> bool {
        self.is_done = !self.page.has_room(self.query.limit);
        !self.is_done
    }
}

impl Store {
    pub fn new_listing_id(&self) -> String {
        self.locks().unique_name()
    }
}

impl Bucket<'_> {
    pub fn list(&self, query: Query<'_>) -> Result<Page<Summary>> {
        let from = just_after(query.after).max(query.prefix.into());
        let began = self.listing_began(query, "");
        let mut walk = Walk { bucket: self, query, from, began, page: Page::new(), is_done: false };
        // The walk starts in the deepest directory that the prefix names in full.
        let base = &query.prefix[..query.prefix.rfind('/').map_or(0, |slash| slash + 1)];
        if base.is_empty() {
            walk.directory(&self.dir, "")?;
        } else if let Ok(key) = Key::new(base)
            && let lookup = self.lookup(key)?
            && lookup.end == End::Entry(Kind::Directory)
            && let Some(dir) = open_directory(lookup.directory(), key.split().1)?
        {
            walk.object(lookup.directory(), base)?;
            walk.directory(&dir, base)?;
        }
        if let Some(after) = walk.page.next_after() {
            self.expect_page(Query { after, ..query }, "", began);
        }
        Ok(walk.page)
    }

    /// What identifies a page. `rest` tells other kinds of listing from those of objects.
    fn cursor(&self, query: Query<'_>, rest: &str) -> String {
        let Query { prefix, delimiter, after, listing_id, .. } = query;
        match listing_id {
            Some(id) => id.into(),
            None => format!("{:?}", [&self.name, prefix, delimiter, after, rest]),
        }
    }

    /// A time that is not before the first page of the listing was asked for.
    pub(super) fn listing_began(&self, query: Query<'_>, rest: &str) -> Instant {
        // With only a marker to go by, the page before may have come from another gateway, and
        // belong to a later listing than the one that is remembered here.
        if query.listing_id.is_none() && (query.after.is_empty() || self.store.locks().has_peers())
        {
            return Instant::now();
        }
        self.store.cursors.take(&self.cursor(query, rest))
    }

    pub(super) fn expect_page(&self, next: Query<'_>, rest: &str, began: Instant) {
        self.store.cursors.expect(self.cursor(next, rest), began);
    }

    fn is_hidden(&self, key: &str) -> bool {
        let name = key.rsplit('/').next().unwrap_or(key);
        key.len() > LONGEST_KEY
            || is_private(key.trim_end_matches('/'))
            || is_staged_beside(name)
            || self.dir.is_on_nfs && is_nfs_leftover(name)
    }

    fn is_or_has_key(&self, parent: &Dir, name: &str, key: &str) -> Result<bool> {
        let Some(dir) = open_directory(parent, name)? else { return Ok(false) };
        let is_marked = found(is_marked(&dir).map_err(stale_as_missing));
        Ok(is_marked.doing("read a directory's attributes")? == Some(true)
            || self.has_key(&dir, key)?)
    }

    /// Whether any key lies in a directory that has not been listed yet. It stops at the first.
    pub(super) fn has_key(&self, dir: &Dir, base: &str) -> Result<bool> {
        loop {
            let (mut has_file, mut directories) = (false, Vec::new());
            let more = dir.next_entries(&mut |name, kind| match (name.to_str(), kind) {
                (Ok(name), _) if has_file || self.is_hidden(&format!("{base}{name}")) => {}
                (Ok(_), Kind::File) => has_file = true,
                (Ok(name), Kind::Directory) => directories.push(name.to_owned()),
                _ => {}
            });
            let more = more.doing("list a directory of the bucket")?;
            if has_file {
                return Ok(true);
            }
            for name in directories {
                if self.is_or_has_key(dir, &name, &format!("{base}{name}/"))? {
                    return Ok(true);
                }
            }
            if !more {
                return Ok(false);
            }
        }
    }
}
