//! Replacing a branch's data with a new copy of its source.
//!
//! The old data is removed only once the new is in use. A marker in the new data tells the two
//! apart, because a rename that reports a failure may still have happened.

use super::build::Builder;
use super::init_script::InitScript;
use super::layout::Layout;
use super::locate::locate;
use super::record::Record;
use super::start::launch;
use super::{address, overlap, server};
use crate::client::Connection;
use crate::cluster::Cluster;
use crate::error::{Error, Result, bail};
use crate::files::{self, SCRATCH_PREFIX};
use crate::identity::Marker;
use crate::task::{Outcome, Task};

/// Returns the new record. A `script` replaces the one that the branch had.
pub(super) fn reset(
    old: Layout<'_>,
    connection: &Connection,
    script: Option<InitScript>,
    task: &Task<'_>,
    outcome: &mut Outcome,
) -> Result<Record> {
    let path = old.path;
    let cluster = &Cluster::open(locate(&old.record.source)?)?;
    if cluster.path.starts_with(path) {
        bail!(Invalid, "{path:?} has taken the place of its own source");
    }
    overlap::check_path(path, cluster)?;
    overlap::check_with_markers(old, cluster)?;
    let mut record = old.record.clone();
    record.options.init = match (script, &old.record.options.init) {
        (None, Some(earlier)) => Some(earlier.reread(&old.init_script(), outcome)?),
        (script, _) => script,
    };
    old.remove_unused(task)?;
    let had_data = files::exists(&old.data())?;
    let builder = Builder { layout: Layout { path, record: &record }, cluster, connection, task };
    let built = builder.build(outcome).and_then(|contents| {
        task.check()?;
        Ok((contents, Marker::put_in(&old.staging(), SCRATCH_PREFIX)?))
    });

    // From here on Ctrl-C would leave the branch stopped, and little is left to do.
    let task = &task.uncancellable();
    let replaced = match built {
        Ok((contents, new_data)) => {
            record.contents = contents;
            match replace(old, &mut record, &new_data, task, outcome) {
                Err(error) if had_data && !has_old_data(old, &new_data) => {
                    return Err(
                        error.and(format!("both the old and the new data stay in {path:?}"))
                    );
                }
                replaced => replaced.and(new_data.remove_from(&old.data())),
            }
        }
        Err(error) => Err(error),
    };
    let removed = outcome.phase("remove", |_| old.remove_unused(task));
    old.remove_spare_socket_directory_if_empty();
    replaced.and(removed).map(|()| record)
}

/// Puts the staged data in use. If its server does not start, the old data comes back.
fn replace(
    old: Layout<'_>,
    record: &mut Record,
    new_data: &Marker,
    task: &Task<'_>,
    outcome: &mut Outcome,
) -> Result<()> {
    let (path, data) = (old.path, old.data());
    let was_running = server::is_running(&data);
    let starts = was_running || !files::exists(&data)? && !record.options.stays_stopped;
    server::halt(&data, task)?;
    let replaced = old.swap().and_then(|()| old.flush()).and_then(|()| {
        if starts {
            let _port = address::reserve_port(record)?;
            outcome.phase("start", |_| launch(Layout { path, record }, task))?;
        }
        Ok(())
    });
    if let Err(error) = replaced {
        let undo = || {
            old.restore_data()?;
            if new_data.is_in(&data)? && !files::exists(&old.set_aside())? {
                old.swap().and_then(|()| old.flush())?;
            }
            if was_running && has_old_data(old, new_data) { launch(old, task) } else { Ok(()) }
        };
        return Err(undo().err().into_iter().fold(error, Error::and));
    }
    Layout { path, record }.keep_init_script()?;
    record.write(path)
}

/// Whether the data directory is certainly there, and not the one that has the marker.
fn has_old_data(layout: Layout<'_>, new_data: &Marker) -> bool {
    let data = layout.data();
    matches!((files::exists(&data), new_data.is_in(&data)), (Ok(true), Ok(false)))
}
