//! Single cases at the edges of the store's operations.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::fixture::*;

/// Fails the calls of one kind after the first `spared`.
fn refusing<T>(call: Call, spared: usize, errno: Errno, body: impl FnOnce() -> T) -> T {
    let seen = AtomicUsize::new(0);
    let hook = move |attempt: Attempt<'_>| match attempt.call == call {
        true if seen.fetch_add(1, Relaxed) >= spared => Fault::Fail(errno),
        _ => Fault::None,
    };
    inject(hook, body)
}

fn spill_files(lab: &Lab, id: &str) -> usize {
    let directory = lab.root.path().join(format!("lab/{}/upload-{id}", PRIVATE));
    let names = directory.read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.as_bytes().starts_with(b"spill-")).count()
}

#[test]
fn a_bucket_that_cannot_be_deleted_keeps_its_uploads() {
    for unlisted in [&b"not UTF-8 \xff"[..], b".SGWTMP"] {
        let lab = Lab::new();
        let id = lab.begin(None);
        std::fs::write(lab.root.path().join("lab").join(OsStr::from_bytes(unlisted)), "").unwrap();
        assert!(lab.bucket().unwrap().delete().unwrap_err().is(Code::BucketNotEmpty));
        lab.part(&id, 1, b"1", 0).unwrap();
    }
}

#[test]
fn a_late_delete_of_a_bucket_does_not_disturb_the_uploads_of_its_successor() {
    let lab = Lab::new();
    let late = lab.bucket().unwrap();
    lab.bucket().unwrap().delete().unwrap();
    lab.store().create_bucket("lab").unwrap();
    let (id, bucket) = (lab.begin(None), lab.bucket().unwrap());
    let upload = bucket.upload(key(), &id).unwrap();
    let mut slow = upload.put_part(1, Some(4), None).unwrap();
    late.delete().unwrap_err();
    let parts = BTreeMap::from([(1, b"fast".to_vec())]);
    lab.part(&id, 1, &parts[&1], 0).unwrap();
    lab.complete(&id, &parts).unwrap();
    let written = slow.write(&b"slow".to_vec().into());
    assert_eq!(lab.object(), b"fast");
    assert!(written.unwrap_err().is(Code::OperationAborted));
}

#[test]
fn a_delete_on_condition_of_an_etag_needs_an_object() {
    let lab = Lab::new();
    let bucket = lab.bucket().unwrap();
    let any = Conditions { if_match: Some("*".into()), ..Conditions::default() };
    for key in [key(), Key::new("top").unwrap()] {
        assert!(bucket.delete_object(key, &any).unwrap_err().is(Code::NoSuchKey));
        bucket.delete_object(key, &Conditions::default()).unwrap();
    }
}

#[test]
fn a_log_entry_whose_flush_failed_is_not_built_upon() {
    let mut lab = Lab::new();
    let id = lab.begin(None);
    lab.be_durable();
    lab.part(&id, 1, b"1", 0).unwrap();
    // The first flush is of the part's bytes.
    refusing(Call::Sync, 1, Errno::IO, || lab.part(&id, 2, b"2", 0)).unwrap_err();
    let bucket = lab.bucket().unwrap();
    assert_eq!(bucket.upload(key(), &id).unwrap().parts(0, 10).unwrap().0.len(), 1);
}

#[test]
fn a_complete_that_finds_the_disk_full_gives_back_what_it_took() {
    let mut lab = Lab::new();
    let (id, mut parts) = (lab.begin(None), BTreeMap::new());
    for number in 1..=3 {
        lab.part(&id, number, b"part", 0).unwrap();
        parts.insert(number, b"part".to_vec());
    }
    parts.remove(&3);
    lab.be_durable();
    refusing(Call::Sync, 0, Errno::NOSPC, || lab.complete(&id, &parts)).unwrap_err();
    assert_eq!(spill_files(&lab, &id), 0);
}

#[test]
fn half_a_part_that_a_crash_left_goes_when_the_upload_is_next_used() {
    let mut lab = Lab::new();
    let id = lab.begin(None);
    lab.part(&id, 1, b"first", 0).unwrap();
    lab.part(&id, 1, b"again", 0).unwrap();
    {
        let bucket = lab.bucket().unwrap();
        let upload = bucket.upload(key(), &id).unwrap();
        refusing(Call::Unlink, 0, Errno::IO, || drop(upload.put_part(2, None, None).unwrap()));
    }
    assert_eq!(spill_files(&lab, &id), 2);
    lab.restart();
    lab.bucket().unwrap().upload(key(), &id).unwrap();
    assert_eq!(spill_files(&lab, &id), 1);
    lab.complete(&id, &[(1, b"again".to_vec())].into()).unwrap();
    assert_eq!(lab.object(), b"again");
}

#[test]
fn a_copy_that_asks_for_a_checksum_gets_one_of_the_whole_object() {
    let lab = Lab::new();
    let id = lab.begin(Some(Checksumming { algorithm: Algorithm::Crc32, composite: true }));
    let parts = BTreeMap::from([(1, b"1234".to_vec()), (2, b"56789".to_vec())]);
    parts.iter().for_each(|(&number, data)| lab.part(&id, number, data, 0).unwrap());
    lab.complete(&id, &parts).unwrap();
    let (bucket, asked) = (lab.bucket().unwrap(), (Labels::default(), Some(Algorithm::Crc32)));
    let copy = bucket.copy_object(&bucket.open(key()).unwrap(), key(), asked, &Default::default());
    assert_eq!(copy.unwrap().checksum.unwrap().value, "y/Q5Jg==");
}

#[test]
fn a_bulk_delete_flushes_each_directory_once_and_prunes_it() {
    let mut lab = Lab::new();
    let names = ["a/1", "b/c/1", "a/2", "top", "b/c/2", "a/3", "b/d/"];
    let keys = names.map(|name| Key::new(name).unwrap());
    keys.iter().for_each(|key| drop(lab.put(*key, b"").unwrap()));
    lab.be_durable();
    let bucket = lab.bucket().unwrap();
    let ((), flushes) = count(Call::Sync, "", || {
        let mut removal = bucket.removal();
        keys.iter().for_each(|key| removal.add(*key, &Conditions::default()).unwrap());
        removal.finish().unwrap();
    });
    assert_eq!(flushes, ["", "a/", "b/", "b/c/", "b/d/"].len());
    assert!(bucket.dir.holds_only(&[PRIVATE]).unwrap());
}

#[test]
fn a_bucket_that_cannot_be_deleted_keeps_its_empty_directories() {
    let lab = Lab::new();
    let at = |path| lab.root.path().join("lab").join(path);
    for path in ["a/empty", "m/empty", "z/empty"] {
        std::fs::create_dir_all(at(path)).unwrap();
    }
    let busy = refusing(Call::Rmdir, 0, Errno::BUSY, || lab.bucket().unwrap().delete());
    assert!(busy.unwrap_err().is(Code::InvalidBucketState));
    std::os::unix::fs::symlink("nowhere", at("m/link")).unwrap();
    assert!(lab.bucket().unwrap().delete().unwrap_err().is(Code::BucketNotEmpty));
    assert!(["a/empty", "m/empty", "z/empty"].iter().all(|path| at(path).is_dir()));
    std::fs::remove_file(at("m/link")).unwrap();
    lab.bucket().unwrap().delete().unwrap();
    assert!(!at("").exists());
}

#[test]
fn a_key_conflict_is_found_before_any_data_is_sent() {
    let lab = Lab::new();
    lab.put(key(), b"").unwrap();
    let (bucket, conditions) = (lab.bucket().unwrap(), Conditions::default());
    for text in ["directory", "directory/key/below", "directory/key/", "new/"] {
        let put = bucket.put(name(text), Some(1), None, &conditions);
        assert!(put.err().unwrap().is(Code::KeyConflict), "{text}");
        let upload = bucket.create_upload(name(text), NewUpload::default());
        assert!(upload.unwrap_err().is(Code::KeyConflict), "{text}");
    }
    std::fs::create_dir_all(lab.root.path().join("lab/empty/inside")).unwrap();
    lab.put(name("empty"), b"takes its place").unwrap();
}

#[test]
fn tagging_a_foreign_file_keeps_its_etag_until_it_is_edited() {
    let lab = Lab::new();
    let (bucket, path) = (lab.bucket().unwrap(), lab.root.path().join("lab/foreign"));
    let etag = || bucket.open(name("foreign")).unwrap().summary.etag;
    std::fs::write(&path, "1").unwrap();
    let before = etag();
    for tags in [long_labels().metadata, Map::new()] {
        // Past the tick of a coarse clock, so that the time of change differs.
        std::thread::sleep(std::time::Duration::from_millis(20));
        bucket.set_tags(name("foreign"), tags).unwrap();
        assert_eq!(etag(), before);
    }
    std::fs::write(&path, "22").unwrap();
    assert_ne!(etag(), before);
}

#[test]
fn of_two_writers_that_may_only_append_the_later_is_refused() {
    let lab = Lab::new();
    let bucket = lab.bucket().unwrap();
    let conditions = Conditions { is_append_only: true, ..Conditions::default() };
    let late = bucket.put(key(), Some(0), None, &conditions).unwrap();
    lab.put(key(), b"first").unwrap();
    assert!(late.finish(&Claims::default(), Labels::default()).unwrap_err().is(Code::AccessDenied));
    assert_eq!(lab.object(), b"first");
}
