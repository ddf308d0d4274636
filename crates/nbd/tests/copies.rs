//! Seeded copies of random images between files and offcopy's own server.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use offcopy_core::Cancel;
use offcopy_nbd::{
    Address, ImageCopy, Listener, Location, Outcome, Server, ServerOptions, Zeroing,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

#[derive(Clone, Copy, Debug)]
enum Part {
    Hole,
    Zeros,
    Data,
}

fn layout() -> impl Strategy<Value = Vec<(Part, usize)>> {
    let len = prop_oneof![1..5000usize, (1..10usize).prop_map(|n| n << 12), 100_000..400_000usize];
    vec((select(&[Part::Hole, Part::Zeros, Part::Data][..]), len), 0..90)
}

/// Writes a file of at least `least` bytes, and returns its contents.
fn make(path: &Path, layout: &[(Part, usize)], salt: u8, least: usize) -> Vec<u8> {
    let pattern: Vec<u8> = (1..=251).map(|byte| byte ^ salt).collect();
    let (file, mut contents) = (File::create(path).unwrap(), Vec::new());
    for (part, len) in layout {
        let bytes = match part {
            Part::Data => pattern.repeat(len / 251 + 1),
            _ => vec![0; *len],
        };
        if !matches!(part, Part::Hole) {
            file.write_all_at(&bytes[..*len], contents.len() as u64).unwrap();
        }
        contents.extend_from_slice(&bytes[..*len]);
    }
    contents.extend_from_slice(&vec![0; least.saturating_sub(contents.len())]);
    file.set_len(contents.len() as u64).unwrap();
    contents
}

/// Runs `body` with the file's path, or if `served` with the URI of a server for it.
fn reach<T>(path: &Path, served: bool, body: impl FnOnce(Location) -> T) -> T {
    struct Stop(Cancel);
    impl Drop for Stop {
        fn drop(&mut self) {
            self.0.cancel();
        }
    }
    if !served {
        return body(Location::path(path));
    }
    let server = Server::open(path, &ServerOptions::new()).unwrap();
    let listener = Listener::bind(&Address::Tcp("127.0.0.1".into(), 0)).unwrap();
    let (address, cancel) = (listener.tcp_address().unwrap(), Cancel::new());
    std::thread::scope(|scope| {
        scope.spawn(|| server.serve(&listener, &cancel, &|error| panic!("{error}")).unwrap());
        let _stop = Stop(cancel.clone());
        body(Location::uri(&format!("nbd://{address}")).unwrap())
    })
}

#[test]
fn a_server_that_cannot_verify_its_clients_does_not_start() {
    let image = tempfile::NamedTempFile::new().unwrap();
    let refusal = Server::open(&image, &ServerOptions::new().tls_verify_peer(true)).err().unwrap();
    assert!(refusal.to_string().contains("without certificates"), "{refusal}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(10809),
        failure_persistence: None,
        max_shrink_iters: 50,
        ..Default::default()
    })]

    #[test]
    fn every_plan_gives_the_source_and_leaves_the_rest(
        (source, former) in (layout(), layout()),
        (from_server, to_server) in select(&[(false, true), (true, true), (true, false), (false, false)][..]),
        zeroing in prop_oneof![Just(Zeroing::Auto), select(&[Zeroing::Holes, Zeroing::Prezero, Zeroing::Write][..])],
        (allocated, ignore_extents, verify) in any::<(bool, bool, bool)>(),
        (update, replace, is_alike) in any::<(bool, bool, bool)>(),
    ) {
        let scratch = tempfile::tempdir().unwrap();
        let (from, to) = (scratch.path().join("from"), scratch.path().join("to"));
        let mut expected = make(&from, &source, 0, 0);
        let size = expected.len();
        let update = update && zeroing != Zeroing::Prezero;
        let replace = replace && !update && !to_server;
        // With one salt and a common start, the two images agree in part.
        let shared = if is_alike { &source[..source.len() / 2] } else { &[] };
        let least = if to_server { size } else { 0 };
        let former = make(&to, &[shared, &former].concat(), if is_alike { 0 } else { 0xff }, least);
        if to_server {
            expected.extend_from_slice(&former[size..]);
        }
        let Outcome { report, verified, .. } = reach(&from, from_server, |from| {
            reach(&to, to_server, |to| {
                let copy = ImageCopy::new(from, to).zeroing(zeroing).allocated(allocated);
                let copy = copy.verify(verify).ignore_extents(ignore_extents).timeout(None);
                copy.update(update).replace(replace).run(&Cancel::new(), &|_| {})
            })
        });
        prop_assert!(report.is_success(), "{:?}", report.errors);
        prop_assert!(fs::read(&to).unwrap() == expected);
        prop_assert_eq!((report.progress.bytes.total(), verified), (size as u64, verify));
    }
}
