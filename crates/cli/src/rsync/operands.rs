//! rsync's rules for its sources: which directory each is taken from, and which path it has there
//! and in the destination.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use offcopy_core::{Cause, Error, Filter, Operation, Selection, SourceTree};
use offcopy_remote::Tree;

use super::settings::Settings;
use crate::describe::describe;
use crate::quote::quoted;
use crate::remote::transfer::Way;

/// The sources of a command line.
#[derive(Default)]
pub struct Sources {
    pub trees: Vec<SourceTree>,
    /// The same, if another host has to be told.
    pub described: Vec<Tree>,
    /// The directory of each tree.
    pub tops: Vec<PathBuf>,
    pub missing: Vec<Error>,
    /// The directories that are left out because the command does not recurse.
    pub skipped: Vec<PathBuf>,
    /// Whether a missing source would have shared a directory with another, whose copy of it is
    /// then no guide to what may be deleted.
    pub is_incomplete: bool,
}

fn path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

/// Splits a source into a directory and a path in it, which ends in a slash for its contents.
fn split(source: &[u8], is_relative: bool) -> (&[u8], &[u8]) {
    let or = |text, default| if <[u8]>::is_empty(text) { default } else { text };
    let last = source.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    match (is_relative, source.windows(3).position(|it| it == b"/./")) {
        (true, Some(dot)) => (or(&source[..dot], &b"/"[..]), or(&source[dot + 3..], b"./")),
        (true, None) => (if source.starts_with(b"/") { b"/" } else { b"." }, or(source, b"./")),
        _ if matches!(&source[last..], b"" | b"." | b"..") => (or(source, b"."), b"./"),
        _ => (or(&source[..last], b"."), &source[last..]),
    }
}

/// An entry of a list, with each `..` resolved by its text, so that none leads above the source.
fn confined(entry: &[u8]) -> Cow<'_, [u8]> {
    let names = || entry.split(|&byte| byte == b'/');
    if names().all(|name| name != b"..") {
        return entry[entry.iter().take_while(|&&byte| byte == b'/').count()..].into();
    }
    let mut kept = Vec::new();
    for name in names().filter(|name| !matches!(*name, b"" | b".")) {
        if name == b".." { _ = kept.pop() } else { kept.push(name) }
    }
    kept.extend(matches!(names().next_back(), Some(b"" | b"." | b"..")).then_some(&b""[..]));
    kept.join(&b'/').into()
}

/// The paths that are taken from one directory.
struct Group<'a> {
    top: PathBuf,
    paths: Vec<&'a [u8]>,
}

/// `list` has the entries of `--files-from`. The error is a message.
pub fn sources(
    settings: &Settings,
    filter: &Filter,
    list: Option<&mut dyn Iterator<Item = &OsStr>>,
) -> Result<Sources, String> {
    let operands = &settings.operands[..settings.operands.len() - 1];
    let (root, given): (&Path, Vec<Cow<'_, [u8]>>) = match (list, operands) {
        (Some(list), [root]) => (root.as_ref(), list.map(|it| confined(it.as_bytes())).collect()),
        (Some(_), _) => return Err("--files-from takes exactly one source".into()),
        (None, _) => ("".as_ref(), operands.iter().map(|it| it.as_bytes().into()).collect()),
    };
    let has_list = settings.sync.rules.files_from.is_some();
    let (mut sources, mut groups, mut positions) = (Sources::default(), Vec::new(), HashMap::new());
    let mut absent = Vec::new();
    for source in &given {
        let (top, inner) = split(source, settings.is_relative());
        if inner.split(|&byte| byte == b'/').any(|name| name == b"..") {
            return Err(format!("found \"..\" in the relative path {}", quoted(path(source))));
        }
        let whole = || root.join(path(source));
        // A long list is left to the walk, whose workers look at many entries at once. So are the
        // sources on another host.
        let is_taken = if matches!(settings.far, Some((Way::Pull, _))) {
            let is_skipped = inner.ends_with(b"/") && !settings.takes_directories();
            sources.skipped.extend(is_skipped.then(|| path(inner).components().collect()));
            !is_skipped
                && [false, true].iter().any(|&is_directory| is_wanted(filter, inner, is_directory))
        } else if has_list && settings.takes_directories() {
            match [false, true].map(|is_directory| is_wanted(filter, inner, is_directory)) {
                [as_file, as_directory] if as_file == as_directory => as_file,
                either => either[usize::from(is_directory(settings, &whole()).unwrap_or(false))],
            }
        } else {
            match is_directory(settings, &whole()) {
                Ok(true) if !settings.takes_directories() => {
                    sources.skipped.push(path(inner).components().collect());
                    false
                }
                Ok(is_directory) => is_wanted(filter, inner, is_directory),
                Err(error) if error.errno() == libc::ENOENT && settings.ignore_missing_args => {
                    continue;
                }
                Err(error) => {
                    sources.missing.push(error);
                    absent.push(inner);
                    continue;
                }
            }
        };
        // Where two operands have one name the earlier wins, so only neighbours are put together.
        if !has_list && !positions.contains_key(top) {
            positions.clear();
        }
        let position = *positions.entry(top).or_insert_with(|| {
            let top = if top == b"." && has_list { root.into() } else { root.join(path(top)) };
            groups.push(Group { top, paths: Vec::new() });
            groups.len() - 1
        });
        groups[position].paths.extend(is_taken.then_some(inner));
    }
    let place = |inner| Path::new(".").join(path(inner).strip_prefix("/").unwrap_or(path(inner)));
    sources.is_incomplete = absent.into_iter().map(place).any(|absent| {
        let mut present = groups.iter().flat_map(|group| &group.paths).map(|it| place(it));
        present.any(|present| present.starts_with(&absent) || absent.starts_with(&present))
    });
    if groups.iter().any(|group| !group.paths.is_empty()) {
        groups.retain(|group| !group.paths.is_empty());
    } else if !settings.operands.last().is_some_and(|it| it.as_bytes().ends_with(b"/")) {
        groups.clear();
    }
    for Group { top, paths } in groups {
        let implies_top = settings.is_relative()
            && paths.iter().any(|it| it.starts_with(b"./"))
            && filter.includes(".", true);
        if settings.far.is_some() {
            let paths = paths.iter().map(|it| path(it).into()).collect();
            sources.described.push(Tree { top: top.clone().into(), paths, implies_top });
        }
        let paths =
            Selection::new(paths.into_iter().map(path)).map_err(|error| describe(&error))?;
        let tree = SourceTree::new(&top, paths.recursive(settings.recurses()));
        sources.trees.push(tree.implies_top(implies_top).implied_attributes(settings.implied_dirs));
        sources.tops.push(top);
    }
    Ok(sources)
}

/// Whether the filter takes a source. It is not asked about the top of the tree.
fn is_wanted(filter: &Filter, inner: &[u8], is_directory: bool) -> bool {
    let names = path(inner).components().filter(|it| matches!(it, std::path::Component::Normal(_)));
    let inner: PathBuf = names.collect();
    match inner.iter().count() {
        0 => true,
        2.. if filter.reads_directories() => true,
        _ => filter.includes(inner, is_directory),
    }
}

/// Whether a source is a directory, or a link that stands for one.
fn is_directory(settings: &Settings, source: &Path) -> Result<bool, Error> {
    let failed = |error: std::io::Error| {
        Error::new(Operation::Stat, source, Cause::Os(error.raw_os_error().unwrap_or(libc::EINVAL)))
    };
    let links = &settings.sync.links;
    let own = if links.copy_links { source.metadata() } else { source.symlink_metadata() };
    Ok(own.map_err(failed)?.is_dir() || links.copy_dirlinks && source.is_dir())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slash_or_a_dot_says_where_the_path_in_the_destination_begins() {
        let cases = [
            ("a/b", false, "a/", "b"),
            ("b", false, ".", "b"),
            ("a/b/", false, "a/b/", "./"),
            ("a/..", false, "a/..", "./"),
            ("a/b", true, ".", "a/b"),
            ("/a/b/", true, "/", "/a/b/"),
            ("/a/./b/./c", true, "/a", "b/./c"),
            ("a/./", true, "a", "./"),
        ];
        for (source, is_relative, top, inner) in cases {
            assert_eq!(split(source.as_bytes(), is_relative), (top.as_bytes(), inner.as_bytes()));
        }
    }

    #[test]
    fn no_entry_of_a_list_leads_above_the_source() {
        for (entry, kept) in [("../../a", "a"), ("//a/", "a/"), ("a/../b/", "b/"), ("a/b/..", "a/")]
        {
            assert_eq!(confined(entry.as_bytes()), kept.as_bytes());
        }
    }
}
