//! Pages of keys in exact byte order. A page reads only the folders that its keys lie in.

use std::sync::Arc;

use offcopy_core::Kind;
use offcopy_core::unstable::sys::Errno;

use super::bucket::Bucket;
use super::disk::{Dir, found};
use super::error::{Doing, Result};
use super::key::{Key, LONGEST_KEY, is_private};
use super::names::Window;
use super::object::is_marked;
use super::record::Summary;

#[derive(Clone, Copy, Debug, Default)]
pub struct Query<'a> {
    pub prefix: &'a str,
    /// Empty for none.
    pub delimiter: &'a str,
    /// Only keys and common prefixes that sort after this are listed.
    pub after: &'a str,
    pub limit: usize,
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

fn is_hidden(key: &str) -> bool {
    key.len() > LONGEST_KEY || is_private(key.trim_end_matches('/'))
}

fn open_folder(parent: &Dir, name: &str) -> Result<Option<Dir>> {
    match found(parent.dir(name)) {
        Err(Errno::ACCESS) if name == "lost+found" => Ok(None),
        // Any other must fail the listing: a client that syncs would take its keys for deleted.
        opened => opened.doing("list a folder of the bucket"),
    }
}

impl Walk<'_> {
    fn pass(&mut self, to: Vec<u8>) {
        if to > self.from {
            self.from = to;
        }
    }

    /// Lists the keys in `dir`, which all begin with `base`.
    fn folder(&mut self, dir: &Dir, base: &str) -> Result<()> {
        let windows = &self.bucket.store.windows;
        let mut window: Option<Arc<Window>> = None;
        self.pass(just_after(base));
        while !self.is_done
            && let Some(rest) = self.from.strip_prefix(base.as_bytes())
            && rest != [0xFF]
        {
            // A folder sorts before a place inside it, and is entered unless that place is its end.
            let from = match rest.iter().position(|&byte| byte == b'/') {
                Some(slash) if rest[slash + 1..] != [0xFF] => &rest[..=slash],
                _ => rest,
            };
            let names = match window.take().filter(|names| names.covers(from)) {
                Some(names) => names,
                None => windows.get(dir, from).doing("list a folder of the bucket")?,
            };
            let Some(name) = names.first(from) else { break };
            self.entry(dir, name, &format!("{base}{name}"))?;
            window = Some(names);
        }
        Ok(())
    }

    fn entry(&mut self, dir: &Dir, name: &str, key: &str) -> Result<()> {
        let folder_name = name.strip_suffix('/');
        if !key.starts_with(self.query.prefix) {
            self.is_done = true;
        } else if is_hidden(key) {
        } else if let Some(group) = self.query.group(key) {
            let is_real = match folder_name {
                Some(name) => self.bucket.is_or_has_key(dir, name, key)?,
                None => true,
            };
            if is_real && group > self.query.after && self.has_room() {
                self.page.prefixes.push(group.into());
            }
            if is_real {
                self.pass(after_all(group));
            }
        } else {
            self.object(dir, key)?;
            if let Some(name) = folder_name
                && let Some(inner) = open_folder(dir, name)?
            {
                self.folder(&inner, key)?;
            }
        }
        self.pass(if folder_name.is_some() { after_all(key) } else { just_after(key) });
        Ok(())
    }

    fn object(&mut self, dir: &Dir, key: &str) -> Result<()> {
        if key.as_bytes() >= self.from.as_slice()
            && let Ok(path) = Key::new(key)
            && let Some(found) = self.bucket.find_in(dir, path.split().1, path.is_folder())?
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

impl Bucket<'_> {
    pub fn list(&self, query: Query<'_>) -> Result<Page<Summary>> {
        let from = just_after(query.after).max(query.prefix.into());
        let mut walk = Walk { bucket: self, query, from, page: Page::new(), is_done: false };
        // The walk starts in the deepest folder that the prefix names in full.
        let base = &query.prefix[..query.prefix.rfind('/').map_or(0, |slash| slash + 1)];
        if base.is_empty() {
            walk.folder(&self.dir, "")?;
        } else if let Ok(key) = Key::new(base)
            && let Some(parent) = self.folder_of(key)?
            && let Some(dir) = open_folder(&parent, key.split().1)?
        {
            walk.object(&parent, base)?;
            walk.folder(&dir, base)?;
        }
        Ok(walk.page)
    }

    fn is_or_has_key(&self, parent: &Dir, name: &str, key: &str) -> Result<bool> {
        let Some(dir) = open_folder(parent, name)? else { return Ok(false) };
        Ok(is_marked(&dir).doing("read a folder's attributes")? || self.has_key(&dir, key)?)
    }

    /// Whether any key lies in a folder that has not been listed yet. It stops at the first.
    pub(super) fn has_key(&self, dir: &Dir, base: &str) -> Result<bool> {
        loop {
            let (mut has_file, mut folders) = (false, Vec::new());
            let more = dir.next_names(&mut |name, kind| match kind {
                _ if has_file || is_hidden(&format!("{base}{name}")) => {}
                Kind::File => has_file = true,
                Kind::Directory => folders.push(name.to_owned()),
                _ => {}
            });
            let more = more.doing("list a folder of the bucket")?;
            if has_file {
                return Ok(true);
            }
            for name in folders {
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
