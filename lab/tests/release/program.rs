//! A program that was written against the first release.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use offcopy_core::{
    Change, CompareOptions, ConcatOptions, CopyOptions, Event, Filter, Job, MoveOptions, OnError,
    Policy, ProbeOptions, RemoveOptions, SyncOptions,
};

struct Careful;

impl Policy for Careful {
    fn error(&self, _: &offcopy_core::Error) -> OnError {
        OnError::Stop
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    std::fs::create_dir("from")?;
    std::fs::write("from/a", "one")?;
    std::fs::write("from/b.tmp", "two")?;
    let deleted = AtomicU64::new(0);
    let listener = |event: &Event<'_>| {
        if let Event::Changed { change: Change::Delete, .. } = event {
            deleted.fetch_add(1, Relaxed);
        }
    };
    let job = Job::new().policy(&Careful).on_event(&listener);
    let copied = job.copy("from", "copy", &CopyOptions::archive()).into_result()?;
    let _ = job.concat(&["from/a", "from/b.tmp"], "copy/joined", &ConcatOptions::new()).into_result()?;
    let differences = job.compare("from", "copy", &CompareOptions::new()).difference_count;
    let options = SyncOptions::new().delete(true).filter(Filter::new().exclude("*.tmp")?);
    let synced = job.sync("from", "copy", &options);
    let _ = job.move_to("copy", "moved", &MoveOptions::new()).into_result()?;
    let holes = job.probe("from", "moved", &ProbeOptions::new())?.holes.answer;
    let removed = job.remove("moved", &RemoveOptions::new().recursive(true)).into_result()?;
    let missing = job.copy("missing", "copy", &CopyOptions::new());
    println!("{} {differences} {} {deleted:?}", copied.progress.bytes.total(), synced.deleted);
    println!("{holes:?} {} {:?}", removed.progress.files, missing.errors[0].errno_name());
    Ok(())
}
