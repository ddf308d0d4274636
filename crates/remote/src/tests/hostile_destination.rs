//! A destination's host that asks for more than the sync takes.

use std::fs;

use offcopy_core::{Filter, SyncOptions};

use super::peers::{ROLES, Role, offer_to};
use crate::link::Link;
use crate::operands::Operands;
use crate::trouble::Trouble;
use crate::wire::{Failure, Name, Pinned, Reply, Request};

fn name(name: &str) -> Name {
    Name { dir: 0, name: name.as_bytes().to_vec().into() }
}

fn ask(link: &Link, request: Request) -> Result<Reply, Failure> {
    link.request(request, 1 << 22).wait()
}

/// Runs `script` once it has entered the top and opened the one file that is offered.
fn offer(role: Role, script: impl FnOnce(&Link, Pinned)) -> Option<Trouble> {
    let scene = tempfile::tempdir().unwrap();
    let path = |name: &str| scene.path().join(name);
    ["source/sub/hidden", "source/sub/deep"]
        .iter()
        .for_each(|name| fs::create_dir_all(path(name)).unwrap());
    ["secret", "source/public", "source/hidden"]
        .iter()
        .for_each(|name| fs::write(path(name), "data").unwrap());
    std::os::unix::fs::symlink("../secret", path("source/link")).unwrap();
    std::os::unix::fs::symlink("..", path("source/up")).unwrap();
    let options = SyncOptions::new().filter(Filter::new().exclude("hidden").unwrap());
    let trouble = offer_to(role, (&Operands::One(path("source").into()), &options), |link| {
        let entered = link.request(Request::Enter(0, None), 1 << 20);
        while entered.next().unwrap().1 {}
        let Ok(Reply::Opened(stat, Some(_))) = ask(link, Request::Open(name("public"))) else {
            panic!()
        };
        script(link, Pinned { at: name("public"), stat });
    });
    assert!(path("source/public").exists());
    trouble
}

#[test]
fn a_source_serves_only_what_it_has_listed() {
    for role in ROLES {
        let script = |link: &Link, public: Pinned| {
            for other in ["hidden", "../secret", "/etc/passwd", "..", "link", "up", "up/secret"] {
                let pinned = || Pinned { at: name(other), ..public };
                let requests = [
                    Request::Enter(1, Some(name(other))),
                    Request::Open(name(other)),
                    Request::Read(pinned(), vec![0..2, 2..4]),
                    Request::Chunks(pinned(), 0..4, 8192),
                    Request::Map(pinned(), 0),
                ];
                requests
                    .into_iter()
                    .for_each(|request| assert!(ask(link, request).is_err(), "{other}"));
                assert_eq!(
                    ask(link, Request::Files(0, vec![name(other).name])),
                    Ok(Reply::Files(vec![None]))
                );
            }
            assert!(ask(link, Request::Read(public.clone(), vec![0..2, 2..4])).is_ok());
            assert!(ask(link, Request::Consume(public)).is_err());
        };
        assert_eq!(offer(role, script), None);
    }
}

#[test]
fn sizes_and_counts_are_checked_before_anything_is_allocated() {
    let requests: [fn(Pinned) -> Request; 5] = [
        |file| Request::Read(file, vec![0..1, 1..1 << 61]),
        |file| Request::Chunks(file, 0..1 << 61, 8192),
        |file| Request::Chunks(file, 0..4, 0),
        |_| Request::Files(0, vec![Default::default(); 5000]),
        |_| Request::Open(Name { dir: 7, ..name("public") }),
    ];
    for (role, request) in ROLES.into_iter().flat_map(|role| requests.map(|it| (role, it))) {
        let trouble = offer(role, |link, mut file| {
            file.stat.size = 1 << 61;
            assert!(ask(link, request(file)).is_err());
        });
        assert!(matches!(trouble, Some(Trouble::Violation(_))), "{role:?}: {trouble:?}");
    }
}

#[test]
fn a_scout_takes_only_what_the_sync_does_and_keeps_to_its_limits() {
    for role in ROLES {
        let script = |link: &Link, _| {
            let scout = |numbers, bytes| {
                let pending = link.request(Request::Scout { dir: 0, numbers, bytes }, 1 << 20);
                let next = || match pending.next().unwrap().0 {
                    Reply::Scouted(at, _) => {
                        Some((at.dir, String::from_utf8(at.name.into_vec()).unwrap()))
                    }
                    _ => None,
                };
                Vec::from_iter(std::iter::from_fn(next))
            };
            assert_eq!(scout(10..20, u64::MAX), [(0, "sub".into()), (10, "deep".into())]);
            assert_eq!([scout(20..21, u64::MAX).len(), scout(30..40, 1).len()], [1, 1]);
        };
        assert_eq!(offer(role, script), None);
    }
}
