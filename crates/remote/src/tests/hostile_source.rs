//! A source's host that sends what no source has, or what was not asked for.

use std::fs;
use std::path::Path;

use offcopy_core::unstable::remote::{self as engine, Described};
use offcopy_core::{Filter, Kind, SyncOptions};
use serde_bytes::Bytes;

use super::peers::{ROLES, Role, receive_from};
use crate::link::{Inbox, Link};
use crate::operands::{Operands, Tree};
use crate::trouble::Trouble;
use crate::wire::{Attributes, Data, Entry, Message, Name, Reply, Request, Scouted, Stat, encode};

const DATA: &[u8] = b"data";

fn entry(kind: Kind, target: &Path) -> Attributes {
    let mut metadata = engine::metadata(kind);
    (metadata.mode, metadata.links, metadata.size, metadata.allocated) =
        (0o755, 1, DATA.len() as u64, 512);
    (metadata.uid, metadata.gid) =
        (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let target =
        (kind == Kind::Symlink).then(|| std::ffi::CString::new(target.to_str().unwrap()).unwrap());
    Attributes::of(&Described { metadata, xattrs: Default::default(), target, id: None }, false)
}

fn stat(kind: Kind) -> Stat {
    entry(kind, "".as_ref()).stat
}

/// A directory with `copy` in it, and `outside`, which every link leads to.
struct Scene(tempfile::TempDir);

impl Scene {
    fn new() -> Self {
        let scene = Self(tempfile::tempdir().unwrap());
        ["copy", "outside"]
            .iter()
            .for_each(|name| fs::create_dir(scene.0.path().join(name)).unwrap());
        scene
    }

    fn names(&self, directory: &str) -> Vec<String> {
        let names = self.0.path().join(directory).read_dir().unwrap();
        let mut names =
            Vec::from_iter(names.map(|it| it.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    /// The script offers `top`, and a file in every directory below. Each file holds `data`.
    fn sync(
        &self,
        role: Role,
        (operands, options): (&Operands, &SyncOptions),
        top: &[(&str, Kind)],
        data: &[u8],
    ) -> Option<Trouble> {
        let outside = self.0.path().join("outside");
        let page = |entries: &[(&str, Kind)]| {
            let encoded = |&(name, kind): &(&str, Kind)| {
                encode::<Entry<'_>>(&(Bytes::new(name.as_bytes()), Ok(entry(kind, &outside))))
            };
            Reply::Entries(Vec::from_iter(entries.iter().flat_map(encoded)).into(), Vec::new())
        };
        let script = |link: &Link, inbox: &Inbox| {
            while let Ok(message) = inbox.next() {
                let (id, request) = match message {
                    Message::Request(id, request) => (id, request),
                    Message::Done(_) => break,
                    _ => continue,
                };
                let reply = match request {
                    Request::Enter(_, above) => {
                        let attributes = entry(Kind::Directory, &outside);
                        link.send(&Message::Reply(
                            id,
                            Ok(Reply::Entered { attributes, is_whole: true, only: None }),
                            true,
                        ));
                        page(if above.is_none() { top } else { &[("inner", Kind::File)] })
                    }
                    Request::Scout { dir, .. } if top[0].0 == "scouted" => {
                        let Reply::Entries(page, owners) = page(&[("../../outside/a", Kind::File)])
                        else {
                            unreachable!()
                        };
                        let scouted = Scouted {
                            attributes: entry(Kind::Directory, &outside),
                            is_whole: true,
                            page,
                            owners,
                        };
                        let at = Name { dir, name: b"scouted".to_vec().into() };
                        link.send(&Message::Reply(
                            id,
                            Ok(Reply::Scouted(at, scouted.into())),
                            true,
                        ));
                        Reply::Done
                    }
                    Request::Files(_, names) => Reply::Files(
                        names
                            .iter()
                            .map(|_| Some((stat(Kind::File), Data::new(data.into()))))
                            .collect(),
                    ),
                    Request::Open(_) => Reply::Opened(stat(Kind::File), None),
                    Request::Chunks(..) => Reply::Chunks(Vec::new(), false),
                    Request::Read(..) => Reply::Read(Data::new(data.into()), false),
                    _ => Reply::Done,
                };
                link.send(&Message::Reply(id, Ok(reply), false));
            }
        };
        receive_from(role, (operands, &self.0.path().join("copy"), options), script)
    }

    fn sync_all(&self, role: Role, options: &SyncOptions, top: &[(&str, Kind)]) -> Option<Trouble> {
        self.sync(role, (&Operands::One("source".into()), options), top, DATA)
    }
}

#[test]
fn a_name_is_one_component() {
    for role in ROLES {
        for name in ["..", ".", "", "../outside/a", "/a", "a/b", "a\0b"] {
            let scene = Scene::new();
            let trouble = scene.sync_all(role, &SyncOptions::new(), &[(name, Kind::File)]);
            assert!(
                matches!(trouble, Some(Trouble::Violation(_))),
                "{role:?} {name:?}: {trouble:?}"
            );
            assert_eq!([scene.names("copy"), scene.names("outside")], [[""; 0]; 2]);
        }
        let scene = Scene::new();
        let trouble = scene.sync_all(role, &SyncOptions::new(), &[("scouted", Kind::Directory)]);
        assert_eq!(trouble, Some(Trouble::Violation("a name that is not one component of a path")));
    }
}

#[test]
fn nothing_is_written_through_a_link_that_was_sent_first() {
    for role in ROLES {
        let (scene, options) = (Scene::new(), SyncOptions::new());
        let both = scene.sync_all(role, &options, &[("a", Kind::Symlink), ("a", Kind::Directory)]);
        assert_eq!(both, Some(Trouble::Violation("one name twice")));
        assert_eq!(scene.sync_all(role, &options, &[("a", Kind::Symlink)]), None);
        assert!(scene.0.path().join("copy/a").is_symlink());
        assert_eq!(scene.sync_all(role, &options, &[("a", Kind::Directory)]), None);
        assert_eq!((scene.names("copy/a"), scene.names("outside")), (vec!["inner".into()], vec![]));
    }
}

#[test]
fn the_destination_applies_its_own_filter_list_and_limit() {
    for role in ROLES {
        let scene = Scene::new();
        ["kept.log", "x", "y"]
            .iter()
            .for_each(|name| fs::write(scene.0.path().join("copy").join(name), "").unwrap());
        let options =
            SyncOptions::new().delete(true).filter(Filter::new().exclude("*.log").unwrap());
        let top = [("a", Kind::File), ("b", Kind::File), ("new.log", Kind::File)];

        let trees =
            vec![Tree { top: "source".into(), paths: vec!["a".into()], implies_top: false }];
        let listed = Operands::Trees { trees, recursive: true, implied_attributes: true };
        assert_eq!(scene.sync(role, (&listed, &options), &top, DATA), None);
        assert_eq!(scene.names("copy"), ["a", "kept.log", "x", "y"]);

        assert_eq!(scene.sync_all(role, &options.clone().max_delete(Some(1)), &top), None);
        assert_eq!(scene.names("copy").len(), 4);
        assert_eq!(scene.sync_all(role, &options, &top), None);
        assert_eq!(scene.names("copy"), ["a", "b", "kept.log"]);
    }
}

#[test]
fn data_of_another_length_than_was_asked_for_gets_no_name() {
    for (role, length) in ROLES.into_iter().flat_map(|role| [(role, 3), (role, 3 << 20)]) {
        let (scene, asked) = (Scene::new(), (&Operands::One("source".into()), &SyncOptions::new()));
        let trouble = scene.sync(role, asked, &[("a", Kind::File)], &vec![1; length]);
        assert!(matches!(trouble, Some(Trouble::Violation(_))), "{role:?} {length}: {trouble:?}");
        assert_eq!(scene.names("copy"), [""; 0]);
    }
}

#[test]
fn a_file_that_ends_in_a_hole_has_its_size_whatever_its_count_of_blocks_was() {
    for role in ROLES {
        let scene = Scene::new();
        let copy = scene.0.path().join("copy/a");
        fs::write(&copy, vec![1; 1 << 20]).unwrap();
        assert_eq!(scene.sync_all(role, &SyncOptions::new(), &[("a", Kind::File)]), None);
        assert_eq!(fs::read(&copy).unwrap(), [0; DATA.len()]);
    }
}

#[test]
fn a_source_may_ask_for_nothing() {
    for role in ROLES {
        let scene = Scene::new();
        let script = |link: &Link, _: &Inbox| {
            while link.trouble().is_none() {
                link.send(&Message::Request(0, Request::Enter(0, None)));
                link.lasts(std::time::Duration::from_millis(10));
            }
        };
        let asked = (&Operands::One("source".into()), scene.0.path(), &SyncOptions::new());
        assert_eq!(
            receive_from(role, asked, script),
            Some(Trouble::Violation("a message out of turn"))
        );
    }
}
