//! Storage that loses replies, cannot rename everywhere, or has no extended attributes.

use super::fixture::*;
use crate::store::xattr;

/// Makes the first rename happen, and then reports it as failed.
fn losing_reply<T>(lab: &Lab, to: &str, errno: Errno, body: impl FnOnce() -> T) -> T {
    let (bucket, seen) = (lab.root.path().join("lab"), AtomicUsize::new(0));
    let to = bucket.join(to);
    let hook = move |attempt: Attempt<'_>| {
        if attempt.call != Call::Rename || seen.fetch_add(1, Relaxed) > 0 {
            return Fault::None;
        }
        std::fs::rename(bucket.join(PRIVATE).join(attempt.name.to_str().unwrap()), &to).unwrap();
        Fault::Fail(errno)
    };
    inject(hook, body)
}

#[test]
fn a_rename_whose_reply_was_lost_counts_and_keeps_the_details() {
    for errno in [Errno::NOENT, Errno::IO, Errno::STALE] {
        let lab = Lab::new();
        lab.put_labelled(key(), b"old", long_labels()).unwrap();
        let put = || lab.put_labelled(key(), b"new", long_labels());
        assert_eq!(losing_reply(&lab, key().as_str(), errno, put).unwrap().etag, md5(b"new"));
        assert_eq!(lab.bucket().unwrap().open(key()).unwrap().details.labels, long_labels());
        assert_eq!((lab.object(), lab.own_files()), (b"new".to_vec(), 1));
    }
}

#[test]
fn a_staged_file_that_has_vanished_is_not_taken_for_renamed() {
    let lab = Lab::new();
    lab.put(key(), b"old").unwrap();
    losing_reply(&lab, "elsewhere", Errno::NOENT, || lab.put(key(), b"new")).unwrap_err();
    assert_eq!(lab.object(), b"old");
}

#[test]
fn an_unlink_whose_reply_was_lost_counts() {
    let lab = Lab::new();
    lab.put_labelled(key(), b"old", long_labels()).unwrap();
    let path = lab.root.path().join("lab/directory/key");
    let hook = move |attempt: Attempt<'_>| match (attempt.call, attempt.name.to_bytes()) {
        (Call::Unlink, b"key") if std::fs::remove_file(&path).is_ok() => Fault::Fail(Errno::NOENT),
        _ => Fault::None,
    };
    inject(hook, || lab.bucket()?.delete_object(key(), &Conditions::default())).unwrap();
    assert!(lab.own_files() == 0 && !lab.root.path().join("lab/directory").exists());
}

/// No rename leaves the gateway's directory, and every call from the `death`th on fails.
fn across_devices<T>(death: usize, body: impl FnOnce() -> T) -> T {
    let calls = AtomicUsize::new(0);
    let hook = move |attempt: Attempt<'_>| match attempt.call {
        _ if calls.fetch_add(1, Relaxed) >= death => Fault::Fail(Errno::IO),
        Call::Rename if !attempt.name.to_bytes().starts_with(b".") => Fault::Fail(Errno::XDEV),
        _ => Fault::None,
    };
    inject(hook, body)
}

#[test]
fn where_no_rename_leads_an_object_is_copied_and_a_crash_leaves_nothing_behind() {
    let parts = BTreeMap::from([(1, b"ne".to_vec()), (2, b"w".to_vec())]);
    for is_upload in [false, true] {
        for death in 0.. {
            let mut lab = Lab::new();
            lab.put(key(), b"old").unwrap();
            let id = lab.begin(None);
            parts.iter().for_each(|(&number, data)| lab.part(&id, number, data, 0).unwrap());
            let written = across_devices(death, || match is_upload {
                true => lab.complete(&id, &parts),
                false => lab.put(key(), b"new"),
            });
            let page = lab.bucket().unwrap().list(Query { limit: 9, ..Query::default() }).unwrap();
            assert!(page.items.len() == 1 && page.items[0].1.is_digest, "{death}");
            assert!(lab.object() == b"new" || written.is_err() && lab.object() == b"old");
            lab.restart();
            assert_eq!(lab.root.path().join("lab/directory").read_dir().unwrap().count(), 1);
            if let Ok(summary) = written {
                assert_eq!(summary.etag, page.items[0].1.etag);
                assert_eq!(lab.own_files(), usize::from(!is_upload));
                break;
            }
        }
    }
}

fn without_xattrs<T>(body: impl FnOnce() -> T) -> T {
    let hook = |attempt: Attempt<'_>| match attempt.call {
        Call::GetXattr | Call::SetXattr | Call::RemoveXattr => Fault::Fail(Errno::OPNOTSUPP),
        _ => Fault::None,
    };
    inject(hook, body)
}

#[test]
fn a_root_without_extended_attributes_is_refused() {
    xattr::in_memory::switch(false);
    let root = tempfile::tempdir().unwrap();
    let refusal = without_xattrs(|| Store::open(root.path(), Settings::default())).err().unwrap();
    assert!(refusal.to_string().contains("no user extended attributes"));
}

/// Most machines never use the attributes in memory, so they are tried here.
#[test]
fn these_tests_need_no_extended_attributes() {
    let lab = Lab::new();
    xattr::in_memory::switch(true);
    without_xattrs(|| {
        lab.put_labelled(key(), b"data", long_labels()).unwrap();
        let object = lab.bucket().unwrap().open(key()).unwrap();
        assert_eq!((object.summary.etag, object.details.labels), (md5(b"data"), long_labels()));
    });
}
