//! Probing, where the answers are forced by faults. The lab covers real filesystems.

use offcopy_core::unstable::sys::faults::{Attempt, Fault, inject};
use offcopy_core::unstable::sys::{Call, Errno};
use offcopy_core::{Answer, Job, ProbeOptions};

#[test]
fn a_forbidden_offload_is_explained_and_named_scratch_files_are_removed() {
    let scratch = tempfile::tempdir().unwrap();
    let hook = |attempt: Attempt<'_>| match attempt.call {
        Call::Create if attempt.name.is_empty() => Fault::Fail(Errno::OPNOTSUPP),
        Call::Offload => Fault::Fail(Errno::PERM),
        _ => Fault::None,
    };
    let probe = || Job::new().probe(&scratch, &scratch, &ProbeOptions::new());
    let offload = inject(hook, probe).unwrap().offload;
    assert_eq!(offload.answer, Answer::No);
    assert!(offload.cure.unwrap().contains("seccomp"));
    assert_eq!(std::fs::read_dir(&scratch).unwrap().count(), 0);
}

#[test]
fn a_missing_source_is_an_error_and_a_missing_destination_is_not() {
    let scratch = tempfile::tempdir().unwrap();
    let (job, missing) = (Job::new(), scratch.path().join("missing"));
    let error = job.probe(&missing, &scratch, &ProbeOptions::new()).unwrap_err();
    assert_eq!((error.path(), error.errno_name()), (&*missing, Some("ENOENT")));
    let report = job.probe(&scratch, &missing, &ProbeOptions::new()).unwrap();
    assert_eq!(report.destination.directory, scratch.path());
}
