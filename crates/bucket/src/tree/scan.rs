//! Listing a directory, together with as much below it as a budget of memory allows.
//!
//! A listing without a delimiter brings a thousand keys of any depth in one request, where one for
//! each directory would bring ten. What it finds in subdirectories waits for the walk. When too much
//! is waiting, the listing goes on with a delimiter, and subdirectories are listed in their turn.
//!
//! A long listing is split. Its last key is cut to a prefix; one thread goes on within that prefix,
//! and another after it. Each key is in exactly one of the two, whatever the keys look like.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::Scope;

use http::Method;
use offcopy_core::unstable::{lock, sys};
use percent_encoding::percent_decode_str;

use super::table::{Form, Found, LINK_SUFFIX, Table};
use crate::client::documents::Page as Document;
use crate::client::{Client, Request};
use crate::failure::{Failure, Result};
use crate::object::Version;
use crate::url::LONGEST_KEY;

/// How many keys may wait for the walk.
const KEYS_AHEAD: usize = 64_000;
/// A directory takes the memory of this many keys.
const DIRECTORY_WEIGHT: usize = 10;
const MOST_THREADS: usize = 16;
/// The levels of directories at which one page splits a listing. Each costs a request.
const MOST_LEVELS: usize = 3;
/// This also ends a listing whose server ignores where it is told to start.
const MOST_SPLITS: usize = 512;
/// Servers may give empty pages while they pass over deleted keys.
const MOST_EMPTY_PAGES: u32 = 10_000;
/// For each directory. Further ones are only counted.
const MOST_SKIPPED: usize = 1000;
const LONGEST_NAME: usize = 255;

/// One request for a page.
#[derive(Clone, Debug, Default)]
pub(super) struct Query {
    pub prefix: String,
    pub is_delimited: bool,
    pub after: Option<String>,
    pub token: Option<String>,
}

pub(super) struct Page {
    /// Objects with their versions, and common prefixes without.
    pub items: Vec<(String, Option<Version>)>,
    /// The token for the next page.
    pub next: Option<String>,
}

impl Query {
    pub fn fetch(&self, client: &Client) -> Result<Page> {
        let mut request =
            Request::new(Method::GET, "").query("list-type", 2).query("encoding-type", "url");
        let delimiter = self.is_delimited.then(|| "/".into());
        let after = self.after.clone().filter(|_| self.token.is_none());
        for (name, value) in [
            ("delimiter", &delimiter),
            ("start-after", &after),
            ("continuation-token", &self.token),
        ] {
            request = value.iter().fold(request, |request, value| request.query(name, value));
        }
        let request = request.query("prefix", &self.prefix);
        client.call(&request, |response| {
            let _permit = client.service.pages.acquire();
            self.read(crate::client::documents::parse(&client.read_document(response)?.1)?)
        })
    }

    fn read(&self, page: Document) -> Result<Page> {
        let is_encoded = page.encoding_type.as_deref() == Some("url");
        let decode = |key: String| {
            let key = if is_encoded {
                percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into()
            } else {
                key
            };
            Some(key)
                .filter(|key| key.starts_with(&self.prefix))
                .ok_or_else(|| Failure::garbled("it lists a key outside the prefix"))
        };
        let objects = page.contents.into_iter().map(|object| {
            let uploaded =
                object.last_modified.parse::<jiff::Timestamp>().map_err(Failure::garbled)?;
            let size = i64::try_from(object.size).map_err(Failure::garbled)? as u64;
            Ok((
                decode(object.key)?,
                Some(Version::new(size, &object.etag, uploaded.as_millisecond())),
            ))
        });
        let prefixes = page.common_prefixes.into_iter().map(|it| Ok((decode(it.prefix)?, None)));
        let next =
            page.next_continuation_token.filter(|token| page.is_truncated && !token.is_empty());
        if page.is_truncated && (next.is_none() || next == self.token) {
            return Err(Failure::garbled("the listing is cut short, with no way to go on"));
        }
        Ok(Page { items: objects.chain(prefixes).collect::<Result<_>>()?, next })
    }
}

/// The keys that wait for the walk, in all directories of an end.
#[derive(Clone)]
pub(super) struct Budget {
    used: Arc<AtomicUsize>,
    most: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self { used: Arc::default(), most: KEYS_AHEAD }
    }
}

impl Budget {
    fn is_spent(&self) -> bool {
        self.used.load(Relaxed) >= self.most
    }
}

/// A directory's part of the [`Budget`].
struct Share(Budget, usize);

impl Share {
    fn add(&mut self, weight: usize) {
        self.1 += weight;
        self.0.used.fetch_add(weight, Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.used.fetch_sub(self.1, Relaxed);
    }
}

/// What has been listed of a directory.
#[derive(Default)]
pub(super) struct Node {
    pub table: Table,
    /// The subdirectories that were listed with it.
    pub below: BTreeMap<Box<str>, Node>,
    /// Keys that cannot be paths, each with the reason.
    pub skipped: Vec<(String, &'static str)>,
    /// Whether the listing stopped inside it, so that only some of `below` is of use.
    is_partial: bool,
    share: Option<Share>,
}

/// Why a component of a key cannot be a name.
fn flaw(name: &str) -> Option<&'static str> {
    match name {
        "" => Some("the key has an empty component, so it cannot be a path"),
        "." | ".." => Some("the key has a '.' or '..' component, so it cannot be a path"),
        _ if name.len() > LONGEST_NAME => {
            Some("a name in the key has over 255 bytes, so it cannot be a path")
        }
        _ if name.contains('\0') => Some("the key has a NUL, so it cannot be a path"),
        _ => None,
    }
}

impl Node {
    fn skip(&mut self, key: &str, why: &'static str) {
        match self.skipped.len() {
            ..MOST_SKIPPED => self.skipped.push((key.into(), why)),
            MOST_SKIPPED => {
                self.skipped.push((key.into(), "this and further keys beside it cannot be paths"))
            }
            _ => return,
        }
        self.share.iter_mut().for_each(|share| share.add(DIRECTORY_WEIGHT));
    }

    /// Adds a key, of which `rest` lies below this directory. Without a version it is a common prefix.
    fn insert(&mut self, (key, mut rest): (&str, &str), version: Option<Version>, budget: &Budget) {
        if key.len() > LONGEST_KEY {
            return self.skip(
                &key[..key.floor_char_boundary(LONGEST_KEY)],
                "the key has over 1,024 bytes",
            );
        }
        let mut node = self;
        while let Some((name, after)) = rest.split_once('/') {
            if let Some(why) = flaw(name) {
                return node.skip(key, why);
            }
            if !node.below.contains_key(name) {
                node.table.push(name, Found::bare(Form::Directory));
                if version.is_none() {
                    return;
                }
                let mut share = Share(budget.clone(), 0);
                share.add(DIRECTORY_WEIGHT);
                node.below.insert(name.into(), Self { share: Some(share), ..Self::default() });
            }
            (node, rest) = (node.below.get_mut(name).expect("it has just been made"), after);
        }
        let Some(version) = version else { return };
        let (name, form) = match rest.strip_suffix(LINK_SUFFIX) {
            Some(name) if flaw(name).is_none() => (name, Form::Link),
            _ => (rest, Form::Object),
        };
        match flaw(name) {
            Some(_) if name.is_empty() && version.size > 0 => {
                node.skip(key, "the key ends in a slash, and yet has data")
            }
            Some(why) if !name.is_empty() => node.skip(key, why),
            _ => node.table.push(name, Found { form, version, recorded: None }),
        }
        node.share.iter_mut().for_each(|share| share.add(1));
    }

    /// Marks the directories on the way to a key.
    fn mark_partial(&mut self, rest: &str) {
        let directories = rest.rsplit_once('/').into_iter().flat_map(|(path, _)| path.split('/'));
        let mut node = self;
        for name in directories {
            let Some(next) = node.below.get_mut(name) else { return };
            (next.is_partial, next.table) = (true, Table::default());
            node = next;
        }
    }
}

/// Sorts after every key that begins with `prefix`, but for those that go on with this very character.
fn past(prefix: &str) -> String {
    format!("{prefix}{}", char::MAX)
}

/// Where to split a listing whose prefix has `fixed` bytes, after a page from `start` to `end`. Each
/// is the length of a prefix of `end`.
fn cuts(fixed: usize, start: &str, end: &str) -> BTreeSet<usize> {
    // Each directory above the last key may have large siblings. Its own is likely to be small.
    let mut slashes = end[fixed..].match_indices('/').map(|(at, _)| fixed + at + 1);
    slashes.next_back();
    // A page within one prefix suggests that there are more like it, beside that prefix.
    let common = start.bytes().zip(end.bytes()).take_while(|(a, b)| a == b).count();
    let beside = end.ceil_char_boundary(common.saturating_sub(1).max(fixed + 1));
    slashes
        .take(MOST_LEVELS)
        .chain((beside <= common && beside < end.len()).then_some(beside))
        .collect()
}

type Fetch<'a> = &'a (dyn Fn(&Query) -> Result<Page> + Sync);

struct Scan<'a> {
    fetch: Fetch<'a>,
    budget: &'a Budget,
    prefix: &'a str,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    node: Node,
    failure: Option<Failure>,
    threads: usize,
    splits: usize,
}

/// All of the directory `prefix`, sorted, or a failure. `earlier` is what a listing of a directory
/// above has left of it.
pub(super) fn list(
    fetch: Fetch<'_>,
    budget: &Budget,
    prefix: &str,
    earlier: Option<Node>,
) -> Result<Node> {
    let mut node = match earlier {
        Some(node) if !node.is_partial => node,
        earlier => {
            let scan = Scan { fetch, budget, prefix, state: Mutex::default() };
            let is_delimited = earlier.is_some() || budget.is_spent();
            std::thread::scope(|scope| {
                scan.follow(
                    Query { prefix: prefix.into(), is_delimited, ..Query::default() },
                    scope,
                )
            });
            let State { mut node, failure, .. } = std::mem::take(&mut *lock(&scan.state));
            failure.map_or(Ok(()), Err)?;
            earlier
                .into_iter()
                .flat_map(|it| it.below)
                .for_each(|(name, it)| _ = node.below.entry(name).or_insert(it));
            node
        }
    };
    let mut table = std::mem::take(&mut node.table);
    table.sort(|name, form| {
        let key = format!("{prefix}{}{}", name.to_string_lossy(), form.suffix());
        node.skip(&key, "another key makes a directory or a file of its name");
    });
    Ok(Node { table, share: None, ..node })
}

impl Scan<'_> {
    fn follow<'scope>(&'scope self, query: Query, scope: &'scope Scope<'scope, '_>) {
        if let Err(failure) = self.try_follow(query, scope) {
            lock(&self.state).failure.get_or_insert(failure);
        }
    }

    fn try_follow<'scope>(
        &'scope self,
        mut query: Query,
        scope: &'scope Scope<'scope, '_>,
    ) -> Result<()> {
        let (mut empty_pages, mut last) = (0, String::new());
        loop {
            let Page { items, next } = (self.fetch)(&query)?;
            let mut state = lock(&self.state);
            for (key, version) in &items {
                state.node.insert((key, &key[self.prefix.len()..]), *version, self.budget);
            }
            if next.is_none() || state.failure.is_some() {
                return Ok(());
            }
            query.token = next;
            let keys = || items.iter().map(|(key, _)| key);
            // Objects and common prefixes are each in order.
            let end = if query.is_delimited { keys().max() } else { keys().next_back() };
            empty_pages = if end.is_none_or(|end| *end == last) { empty_pages + 1 } else { 0 };
            if empty_pages > MOST_EMPTY_PAGES || state.node.table.is_overfull() {
                return Err(Failure::garbled("the listing does not end"));
            }
            let Some((start, end)) = keys().min().zip(end) else { continue };
            last.clone_from(end);
            let rest = &end[self.prefix.len()..];
            if !query.is_delimited && self.budget.is_spent() {
                state.node.mark_partial(rest);
                if query.prefix[self.prefix.len()..].contains('/') {
                    return Ok(());
                }
                let directory =
                    rest.find('/').map(|slash| past(&end[..self.prefix.len() + slash + 1]));
                query = Query {
                    is_delimited: true,
                    after: directory.or(Some(end.clone())),
                    token: None,
                    ..query
                };
                continue;
            }
            for cut in cuts(query.prefix.len(), start, end) {
                let beyond = Query { after: Some(past(&end[..cut])), token: None, ..query.clone() };
                let help = move || {
                    self.follow(beyond, scope);
                    lock(&self.state).threads -= 1;
                };
                if state.threads >= MOST_THREADS
                    || state.splits >= MOST_SPLITS
                    || sys::spawn(scope, help).is_err()
                {
                    break;
                }
                (state.threads, state.splits) = (state.threads + 1, state.splits + 1);
                query = Query {
                    prefix: end[..cut].into(),
                    after: Some(end.clone()),
                    token: None,
                    ..query
                };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Answers as S3 does, in pages of `len`.
    fn page(keys: &BTreeSet<String>, query: &Query, len: usize) -> Page {
        let after = query.after.as_deref().unwrap_or_default();
        let item =
            |key: &String| match key[query.prefix.len()..].find('/').filter(|_| query.is_delimited)
            {
                Some(slash) => (key[..query.prefix.len() + slash + 1].to_owned(), None),
                None => (key.clone(), Some(Version::default())),
            };
        let mut items: Vec<_> = keys
            .iter()
            .filter(|key| key.starts_with(&query.prefix) && key.as_str() > after)
            .map(item)
            .collect();
        items.dedup();
        items.retain(|(key, _)| query.token.as_ref().is_none_or(|token| key > token));
        let next = (items.len() > len).then(|| items[len - 1].0.clone());
        items.truncate(len);
        Page { items, next }
    }

    fn walk(
        fetch: Fetch<'_>,
        budget: &Budget,
        (prefix, earlier): (&str, Option<Node>),
        found: &mut Vec<String>,
    ) {
        let mut node = list(fetch, budget, prefix, earlier).unwrap();
        for (name, entry) in node.table.iter() {
            let name = name.to_str().unwrap();
            let key = format!("{prefix}{name}{}", entry.form.suffix());
            match entry.form {
                Form::Directory => walk(fetch, budget, (&key, node.below.remove(name)), found),
                _ => found.push(key),
            }
        }
        found.extend(node.skipped.into_iter().map(|(key, _)| key));
    }

    proptest::proptest! {
        #[test]
        fn every_key_is_found_once_however_the_listing_is_cut(
            keys in proptest::collection::btree_set("(p/|p-|pq/)([a0é-]{1,2}/){0,3}([a0é-]{1,2}|a\\.rclonelink)?", 0..120),
            len in 1..12_usize,
            most in 0..300_usize,
        ) {
            let (budget, mut found) = (Budget { most, ..Budget::default() }, Vec::new());
            walk(&|query| Ok(page(&keys, query, len)), &budget, ("p/", None), &mut found);
            found.sort();
            assert_eq!(found, Vec::from_iter(keys.iter().filter(|key| key.starts_with("p/")).cloned()));
            assert_eq!(budget.used.load(Relaxed), 0);
        }
    }

    #[test]
    fn a_page_splits_a_listing_at_the_directories_above_its_last_key() {
        let prefixes = |start, end: &'static str| {
            Vec::from_iter(cuts(2, start, end).into_iter().map(|cut| &end[..cut]))
        };
        assert_eq!(prefixes("p/", "p/a/b/c/d/e/f"), ["p/a/", "p/a/b/", "p/a/b/c/"]);
        assert_eq!(prefixes("p/d010/z", "p/d011/y"), ["p/d0"]);
        assert!(prefixes("p/a/z", "p/b/y").is_empty());
    }

    #[test]
    fn a_long_listing_is_split_and_a_failure_of_any_part_fails_it() {
        let keys: BTreeSet<_> = (0..2000).map(|number| format!("f{number:04}")).collect();
        let threads = Mutex::new(std::collections::HashSet::new());
        let fetch = |query: &Query| {
            lock(&threads).insert(std::thread::current().id());
            Ok(page(&keys, query, 10))
        };
        assert_eq!(list(&fetch, &Budget::default(), "", None).unwrap().table.iter().count(), 2000);
        assert!(lock(&threads).len() > 8);
        let failing = |query: &Query| {
            if query.prefix == "f15" { Err(Failure::Corrupt) } else { fetch(query) }
        };
        assert!(list(&failing, &Budget::default(), "", None).is_err());
    }
}
