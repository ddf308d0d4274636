//! Two stores on one root. Their locks exclude each other as those of two processes do.

use std::time::Duration;

use rustix::fs::{FlockOperation, flock};

use super::fixture::*;

fn send(sink: &mut impl Sink, data: &[u8]) {
    sink.write(&data.to_vec().into()).unwrap();
}

fn spilled(labs: [&Lab; 2]) -> u64 {
    labs.iter().map(|lab| lab.store().counters.parts_spilled.load(Relaxed)).sum()
}

#[test]
fn uneven_parts_that_arrive_at_both_at_once_are_written_once() {
    let one = Lab::new();
    let (two, id) = (one.peer(), one.begin(None));
    let parts =
        BTreeMap::from([(1, b"first".to_vec()), (2, b"2nd".to_vec()), (3, b"end!".to_vec())]);
    let bucket = one.bucket().unwrap();
    let upload = bucket.upload(key(), &id).unwrap();
    let mut slow = upload.put_part(1, Some(5), None).unwrap();
    two.part(&id, 2, &parts[&2], 0).unwrap();
    one.part(&id, 3, &parts[&3], 0).unwrap();
    send(&mut slow, &parts[&1]);
    slow.finish(&Claims::default()).unwrap();
    let ((), created) = count(Call::Create, "", || drop(two.complete(&id, &parts).unwrap()));
    assert_eq!((one.object(), spilled([&one, &two]), created), (joined(&parts), 0, 0));
    // The first gateway's memory of the upload must not outlast it.
    assert!(one.part(&id, 4, b"late", 0).unwrap_err().is(Code::NoSuchUpload));
    one.complete(&id, &parts).unwrap();
}

#[test]
fn a_part_that_is_arriving_at_the_other_cannot_write_into_the_object() {
    let one = Lab::new();
    let (two, id) = (one.peer(), one.begin(None));
    let bucket = one.bucket().unwrap();
    let upload = bucket.upload(key(), &id).unwrap();
    let mut slow = upload.put_part(1, Some(4), None).unwrap();
    two.part(&id, 1, b"fast", 0).unwrap();
    two.complete(&id, &[(1, b"fast".to_vec())].into()).unwrap();
    send(&mut slow, b"slow");
    assert!(slow.finish(&Claims::default()).unwrap_err().is(Code::NoSuchUpload));
    assert_eq!(one.object(), b"fast");
}

#[test]
fn recovery_and_expiry_spare_what_the_other_is_writing() {
    let one = Lab::new();
    let (bucket, conditions, id) = (one.bucket().unwrap(), Conditions::default(), one.begin(None));
    let log = one.root.path().join(format!("lab/{PRIVATE}/upload-{id}/log"));
    let expire = |lab: &Lab| {
        let log = std::fs::File::options().write(true).open(&log).unwrap();
        log.set_modified(std::time::UNIX_EPOCH).unwrap();
        lab.bucket().unwrap().expire_uploads(Duration::from_secs(60)).unwrap();
    };
    let mut put = bucket.put(name("put"), None, None, &conditions).unwrap();
    // A part of unknown length goes to a spill file.
    for len in [Some(4), None] {
        let upload = bucket.upload(key(), &id).unwrap();
        let mut part = upload.put_part(1, len, None).unwrap();
        expire(&one.peer());
        send(&mut part, b"part");
        part.finish(&Claims::default()).unwrap();
    }
    send(&mut put, b"put");
    put.finish(&Claims::default(), Labels::default()).unwrap();
    assert_eq!(bucket.open(name("put")).unwrap().file.read_all().unwrap(), b"put");
    expire(&one.peer());
    assert_eq!(one.own_files(), 0);
}

#[test]
fn what_a_dead_gateway_left_goes_while_another_still_runs() {
    let one = Lab::new();
    let (two, conditions) = (one.peer(), Conditions::default());
    std::mem::forget(two.bucket().unwrap().put(key(), None, None, &conditions).unwrap());
    assert_eq!(one.peer().own_files(), 1);
    drop(two);
    assert_eq!(one.peer().own_files(), 0);
}

#[test]
fn the_first_release_and_this_one_keep_each_other_out() {
    let lab = Lab::new();
    let root = Arc::clone(&lab.root);
    let file = std::fs::File::open(root.path().join(PRIVATE).join("root")).unwrap();
    let start_first_release = || flock(&file, FlockOperation::NonBlockingLockExclusive);
    assert_eq!(start_first_release(), Err(Errno::WOULDBLOCK));
    drop(lab);
    start_first_release().unwrap();
    let refusal = Store::open(root.path(), Settings::default()).err().unwrap();
    assert!(refusal.to_string().contains("first release"));
}
