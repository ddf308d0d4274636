use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use offcopy_core::unstable::sys::faults::{Fault, inject};
use offcopy_core::unstable::sys::{Call, Errno};

use super::*;

struct Scratch {
    _directory: tempfile::TempDir,
    source: PathBuf,
    copy: PathBuf,
}

impl Scratch {
    fn with(names: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let (source, copy) = (directory.path().join("source"), directory.path().join("copy"));
        for path in names.iter().map(|name| source.join(name)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, [1; 16384]).unwrap();
        }
        Self { _directory: directory, source, copy }
    }

    fn copy(&self, is_live: bool) -> Result<Outcome> {
        let (root, elsewhere, reflink) = (&*self.source, Vec::new(), Reflink::Never);
        let selection = Selection { root, is_live, recovers: is_live, elsewhere, reflink };
        let mut outcome = Outcome::default();
        let trees = [(self.source.clone(), self.copy.clone())];
        selection.copy(&trees, &Task::new(), &mut outcome).map(|()| outcome)
    }

    /// Copies one relation, which `change` gets just before the first `call` for it.
    fn racing(is_live: bool, call: Call, change: fn(&Path)) -> Result<Option<u64>> {
        let scratch = Self::with(&["base/1/100"]);
        let (path, done) = (scratch.source.join("base/1/100"), AtomicBool::new(false));
        let hook = move |attempt: offcopy_core::unstable::sys::faults::Attempt<'_>| {
            let is_ours = attempt.name == c"100" || attempt.name.is_empty();
            if attempt.call == call && is_ours && !done.swap(true, Relaxed) {
                change(&path);
            }
            Fault::None
        };
        inject(hook, || scratch.copy(is_live))?;
        Ok(fs::metadata(scratch.copy.join("base/1/100")).ok().map(|file| file.len()))
    }
}

#[test]
fn takes_data_and_unknown_files_and_leaves_the_servers_own() {
    let kept = ["base/1/100.1", "base/1/200_init", "base/1/t_1", "extension/log", "global/1262"];
    let unlogged = ["base/1/200", "base/1/200.1", "base/1/200_fsm"];
    let omitted = [
        "base/1/t3_100_vm",
        "base/1/pg_internal.init.77",
        "base/pgsql_tmp/x",
        "current_logfiles.tmp",
        "global/pg_control",
        "log/x",
        "pg_replslot/slot/state",
        "standby.signal",
    ];
    for is_live in [false, true] {
        let scratch = Scratch::with(&[&kept[..], &unlogged, &omitted].concat());
        scratch.copy(is_live).unwrap();
        let arrived = |name: &str| scratch.copy.join(name).exists();
        assert_eq!(kept.map(arrived), [true; 5]);
        assert_eq!(unlogged.map(arrived), [!is_live; 3]);
        assert_eq!(omitted.map(arrived), [false; 8]);
        assert!(arrived("pg_replslot") && arrived("pg_subtrans"));
    }
}

#[test]
fn no_link_arrives() {
    let scratch = Scratch::with(&["base/1/100", "../away/0000"]);
    for (target, name) in [("../away", "pg_xact"), ("..", "backups"), ("gone", "server.key")] {
        symlink(target, scratch.source.join(name)).unwrap();
    }
    assert!(scratch.copy(false).unwrap().notes[0].contains("backups"));
    assert!(scratch.copy.join("pg_xact/0000").is_file());
    assert!(!files::list(&scratch.copy).unwrap().iter().any(|path| path.is_symlink()));
    assert!(!scratch.copy.join("backups").exists());
}

#[test]
fn files_may_vanish_or_shrink_only_under_a_running_server() {
    let remove: fn(&Path) = |path| fs::remove_file(path).unwrap();
    let shrink: fn(&Path) = |path| fs::write(path, [2; 8192]).unwrap();
    assert_eq!(Scratch::racing(true, Call::Open, remove).unwrap(), None);
    assert_eq!(Scratch::racing(true, Call::Read, shrink).unwrap(), Some(8192));
    assert!(Scratch::racing(false, Call::Open, remove).is_err());
    assert!(Scratch::racing(false, Call::Read, shrink).is_err());
}

#[test]
fn no_other_failure_is_passed_over() {
    for (call, errno) in [(Call::Open, Errno::ACCESS), (Call::Create, Errno::NOENT)] {
        let scratch = Scratch::with(&["base/1/100"]);
        let failed = inject(
            move |attempt| match attempt.call == call && attempt.name == c"100" {
                true => Fault::Fail(errno),
                false => Fault::None,
            },
            || scratch.copy(true),
        );
        assert_eq!(failed.unwrap_err().errno(), Some(errno.raw_os_error()));
    }
}
