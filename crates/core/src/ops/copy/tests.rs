//! What `O_EXCL` protects stays protected where the writer leaves it out. The scratch directory
//! poses as NFS, and an intruder takes a name just before the file is created.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::{CopyOptions, copy};
use crate::coordinator::Coordinator;
use crate::engine::Engine;
use crate::run::Settings;
use crate::storage::Filesystem;
use crate::sys::faults::{self, Fault};
use crate::sys::{Call, Errno};

/// Is given the name to take, and a file outside the copy.
type Intruder = fn(&Path, &Path) -> std::io::Result<()>;

/// Copies a directory of `names`, of which `intruder` takes the first. Returns whether that was
/// noticed, after checking that nothing was then written.
fn notices(filesystem: Filesystem, names: &'static [&str], intruder: Intruder) -> bool {
    let top = tempfile::tempdir().unwrap();
    let [source, target, victim] = ["source", "copy", "victim"].map(|it| top.path().join(it));
    fs::create_dir(&source).unwrap();
    names.iter().for_each(|name| fs::write(source.join(name), "secret").unwrap());
    fs::write(&victim, "").unwrap();

    let (taken, outside, has_struck) =
        (target.join(names[0]), victim.clone(), AtomicBool::new(false));
    let hook = move |at: faults::Attempt<'_>| {
        let is_due = at.call == Call::Create && at.name.to_bytes() == names[0].as_bytes();
        // A trial of spellings makes the name too, in a directory of its own.
        let is_trial = || {
            fs::read_dir(taken.with_file_name("")).unwrap().flatten().any(|it| it.path().is_dir())
        };
        if is_due && !is_trial() && !has_struck.swap(true, Relaxed) {
            intruder(&taken, &outside).unwrap();
        }
        Fault::None
    };
    let settings = Settings { ordered: true, ..Settings::default() };
    let engine = Engine::new(&settings);
    engine.run.mounts.pretend(top.path().metadata().unwrap().dev(), filesystem);
    let options = CopyOptions::new().recursive(true);
    faults::inject(hook, || copy(&Coordinator::new(&engine, None), [(&source, &target)], &options));

    let is_noticed = engine.finish().errors.iter().any(|error| error.cause().is(Errno::EXIST));
    assert_eq!(fs::read_to_string(victim).unwrap(), "");
    assert_eq!(
        fs::read_to_string(target.join(names[0])).is_ok_and(|it| it == "secret"),
        !is_noticed
    );
    is_noticed
}

const OWN_EMPTY_FILE: Intruder = |name, _| {
    fs::write(name, "").and_then(|()| fs::set_permissions(name, fs::Permissions::from_mode(0o600)))
};

#[test]
fn a_link_or_file_that_appears_is_not_written_through() {
    let intruders: [Intruder; 6] = [
        |name, victim| symlink(victim, name),
        |name, _| symlink("nowhere", name),
        |name, victim| fs::hard_link(victim, name),
        |name, _| fs::write(name, "theirs"),
        |name, _| fs::create_dir(name),
        |name, _| {
            fs::write(name, "").and(fs::set_permissions(name, fs::Permissions::from_mode(0o666)))
        },
    ];
    for filesystem in [Filesystem::Nfs, Filesystem::Fuse, Filesystem::Ext] {
        for (number, intruder) in intruders.into_iter().enumerate() {
            assert!(notices(filesystem, &["f"], intruder), "{filesystem:?}, intruder {number}");
        }
    }
}

#[test]
fn only_the_users_own_empty_file_passes_for_a_new_one_and_only_on_nfs() {
    assert!(!notices(Filesystem::Nfs, &["f"], OWN_EMPTY_FILE));
    assert!(notices(Filesystem::Ext, &["f"], OWN_EMPTY_FILE));
}

/// Such a file is what another worker has just made under the other spelling.
#[test]
fn names_that_may_fold_together_are_made_exclusively() {
    assert!(notices(Filesystem::Nfs, &["notes", "NOTES"], OWN_EMPTY_FILE));
    assert!(notices(Filesystem::Nfs, &["caf\u{e9}", "cafe\u{301}"], OWN_EMPTY_FILE));
}
