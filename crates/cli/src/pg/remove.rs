//! `pg drop` and `pg prune`.

use std::fs;
use std::path::{Path, PathBuf};

use offcopy_pg::unstable::{Leftover, PruneReason, io_error, is_run_directory};
use offcopy_pg::{Branch, Error, ErrorKind, Outcome, Task};
use serde_json::Map;

use super::flags::Prune;
use super::output::Output;
use super::users::as_owner_of;
use crate::console::put_path;
use crate::quote::quoted_if_needed;

pub fn drop_all(
    directories: &[PathBuf],
    if_exists: bool,
    task: &Task<'_>,
    output: &mut Output<'_>,
) -> Result<(), Error> {
    for directory in directories {
        if if_exists && is_gone(directory) {
            continue;
        }
        match Branch::open(directory).and_then(|branch| drop_one(branch, task, output)) {
            Err(error) if error.kind() == ErrorKind::Cancelled => return Err(error),
            Err(error) => output.fail(&error),
            Ok(()) => {}
        }
    }
    Ok(())
}

pub fn drop_one(branch: Branch, task: &Task<'_>, output: &Output<'_>) -> Result<(), Error> {
    remove_as_owner(branch, output, |branch| branch.remove(task).map(Some)).map(drop)
}

/// Whether there is nothing at `directory`, or only what a drop leaves behind a link.
pub fn is_gone(directory: &Path) -> bool {
    let is_empty = || fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_none());
    matches!(directory.try_exists(), Ok(false))
        || directory.components().as_path().is_symlink() && is_empty()
}

/// Returns whether `remove` has removed the branch.
fn remove_as_owner(
    branch: Branch,
    output: &Output<'_>,
    remove: impl FnOnce(Branch) -> Result<Option<Outcome>, Error>,
) -> Result<bool, Error> {
    let (path, keeps_directory) = (branch.path().to_owned(), branch.keeps_directory());
    as_owner_of(&path, |owner| {
        let Some(outcome) = remove(branch)? else { return Ok(false) };
        outcome.notes.iter().for_each(|note| output.say(note));
        owner.filter(|_| !keeps_directory).map_or(Ok(()), |it| it.remove_empty(&path))?;
        Ok(true)
    })
}

pub fn prune(flags: &Prune, task: &Task<'_>, output: &mut Output<'_>) -> Result<(), Error> {
    let mut pruned = Vec::new();
    for directory in &flags.directories {
        let mut results = Vec::new();
        for branch in Branch::list(directory).unwrap_or_else(|error| vec![Err(error)]) {
            results.push(branch.and_then(|it| prune_branch(it, flags.dry_run, task, output)));
        }
        results.extend(run_directories(directory).map(|path| prune_leftover(path, flags.dry_run)));
        for result in results {
            match result {
                Ok(found) => pruned.extend(found),
                Err(error) if is_lost_race(&error) => {}
                Err(error) => output.fail(&error),
            }
        }
    }
    if flags.json {
        let object = |(path, reason): &Pruned| {
            let mut object = Map::new();
            put_path(&mut object, "path", path);
            object.insert("reason".into(), reason.name().into());
            object.into()
        };
        output.print_object("pruned", pruned.iter().map(object).collect());
    } else {
        for (path, reason) in pruned {
            output.console.print(&format!("{} ({})", quoted_if_needed(path), reason.name()));
        }
    }
    Ok(())
}

/// Clears what killed runs have left in `parent`. A failure is only mentioned, since the new run
/// does not depend on it, and other users' runs are not this user's concern.
pub fn prune_runs(parent: &Path, task: &Task<'_>, output: &Output<'_>) {
    for path in run_directories(parent) {
        let result = match Branch::open(&path) {
            Ok(branch) if branch.is_temporary() => prune_branch(branch, false, task, output),
            _ => prune_leftover(path, false),
        };
        if let Err(error) = result
            && !is_lost_race(&error)
            && ![ErrorKind::Access, ErrorKind::Cancelled].contains(&error.kind())
        {
            output.say(&format!("an earlier run's branch stays: {error}"));
        }
    }
}

type Pruned = (PathBuf, PruneReason);

fn prune_branch(
    branch: Branch,
    dry_run: bool,
    task: &Task<'_>,
    output: &Output<'_>,
) -> Result<Option<Pruned>, Error> {
    let Some(reason) = branch.prune_reason()? else { return Ok(None) };
    let path = branch.path().to_owned();
    let is_pruned = dry_run || remove_as_owner(branch, output, |branch| branch.prune(task))?;
    Ok(is_pruned.then_some((path, reason)))
}

fn prune_leftover(path: PathBuf, dry_run: bool) -> Result<Option<Pruned>, Error> {
    let is_pruned = as_owner_of(&path, |owner| {
        let Some(leftover) = Leftover::lock(&path)? else { return Ok(false) };
        if !dry_run {
            leftover.empty()?;
            match owner {
                Some(owner) => owner.remove_empty(&path)?,
                None => fs::remove_dir(&path).map_err(|error| io_error("remove", &path, &error))?,
            }
        }
        Ok(true)
    })?;
    Ok(is_pruned.then_some((path, PruneReason::Abandoned)))
}

fn run_directories(parent: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::canonicalize(parent).and_then(fs::read_dir).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| is_run_directory(path) && !path.is_symlink())
}

/// Whether another command is working on the same branch, or has just removed it.
fn is_lost_race(error: &Error) -> bool {
    let is_missing =
        error.errno() == Some(libc::ENOENT) && error.path().is_some_and(is_run_directory);
    let has_no_record = error.kind() == ErrorKind::NotABranch && error.path().is_some();
    error.kind() == ErrorKind::InUse || is_missing || has_no_record
}
