//! The codec: the bytes of version 1, and fuzzing. `PROPTEST_CASES` makes the runs longer.

use std::path::Path;

use offcopy_core::unstable::remote::{self as engine, Described};
use offcopy_core::{Cause, Change, Error, Event, Kind, Operation, Progress, SyncReport};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::wire::*;

/// One message of each kind, or nearly.
fn samples() -> Vec<Message> {
    let described = Described {
        metadata: engine::metadata(Kind::Symlink),
        xattrs: [(c"user.a".into(), vec![1])].into_iter().collect(),
        target: Some(c"t".into()),
        id: None,
    };
    let (attributes, stat) =
        (Attributes::of(&described, false), Stat::of(&described.metadata, true));
    let at = || Name { dir: 3, name: b"n".to_vec().into() };
    let file = || Pinned { at: at(), stat };
    let error = Error::new(Operation::Read, "p", Cause::Os(5));
    let item = engine::itemized("p".as_ref(), &described.metadata, offcopy_core::Action::Copied);
    let events = [
        Event::Failed(&error),
        Event::Progress(Progress::default()),
        Event::Itemized(&item),
        engine::changed("p".as_ref(), Kind::File, Change::Delete, false),
    ];
    let order = Order {
        task: Task::Receive(crate::Operands::One("s".into()), "d".into()),
        options: "{}".into(),
        lists: Vec::new(),
    };
    let requests = [
        Request::Enter(1, Some(at())),
        Request::Files(1, vec![at().name]),
        Request::Open(at()),
        Request::Map(file(), 2),
        Request::Read(file(), vec![1..2, 300..400]),
        Request::Chunks(file(), 1..2, 8192),
        Request::Consume(file()),
    ];
    let replies = [
        Reply::Entered { attributes, is_whole: true, only: None },
        Reply::Entries(Default::default(), vec![(crate::Table::Groups, 7, "g".into())]),
        Reply::Files(vec![Some((stat, Data::new(vec![1])))]),
        Reply::Opened(stat, Some(crate::chunks::hash(b"a"))),
        Reply::Map(vec![1..2, 3..4], 5),
        Reply::Read(Data::new(vec![2]), false),
        Reply::Chunks(vec![(1, 2, [3; 16])], true),
        Reply::Done,
    ];
    let others = [
        Message::Hello { versions: (1, 2), features: vec!["f".into()], session: 9, timeout: 60 },
        Message::Join(9),
        Message::Order(encode(&order).into(), false),
        Message::Refusal("no".into()),
        Message::Accepted,
        Message::Leave(1),
        Message::Mark(2),
        Message::Seen(2),
        Message::Done(Outcome::of(SyncReport::default(), Some(4))),
        Message::Probed(Err((&error).into())),
    ];
    let scouted = Scouted {
        attributes: Attributes::of(&described, false),
        is_whole: true,
        page: vec![1].into(),
        owners: Vec::new(),
    };
    let scouting = [
        Message::Request(1, Request::Scout { dir: 1, numbers: 2..3, bytes: 4 }),
        Message::Reply(1, Ok(Reply::Scouted(at(), scouted.into())), true),
    ];
    let told = events.iter().map(|event| Message::Told(Told::of(event, &Path::to_owned).unwrap()));
    let asked = requests.into_iter().map(|it| Message::Request(1, it));
    others
        .into_iter()
        .chain(told)
        .chain(asked)
        .chain(replies.into_iter().map(|it| Message::Reply(1, Ok(it), false)))
        .chain(scouting)
        .collect()
}

/// The snapshot never changes: every later release has to talk to the first.
#[test]
fn messages_have_the_bytes_of_version_1() {
    let now = String::from_iter(samples().iter().map(|it| hex::encode(encode(it)) + "\n"));
    assert_eq!(now, include_str!("version-1.hex"));
}

/// Does what an end does with a frame, as far as that takes no I/O.
fn take(frame: &[u8]) -> Option<Vec<Message>> {
    let (header, body) = frame.split_first_chunk()?;
    let bytes =
        unpack(*header, body.get(..body_length(*header).ok()?)?, &mut Default::default()).ok()?;
    let (mut rest, mut messages) = (&bytes[..], Vec::new());
    while !rest.is_empty() {
        let (message, len) = decode(&mut rest).ok()?;
        assert!(len > 0 && len <= LONGEST_FRAME);
        match decode(&mut &encode(&message)[..]).unwrap().0 {
            again if again != message => panic!("{message:?} has become {again:?}"),
            Message::Told(told) => _ = told.tell(&Path::to_owned, |_: &Event<'_>| ()),
            Message::Done(outcome) => _ = outcome.report(),
            Message::Order(part, _) => _ = postcard::from_bytes::<Order>(&part),
            Message::Reply(_, Err(failure), _) => _ = failure.at("").to_string(),
            Message::Reply(_, Ok(Reply::Entered { attributes, .. }), _) => {
                _ = (attributes.stat.metadata(), attributes.xattrs())
            }
            _ => {}
        }
        messages.push(message);
    }
    Some(messages)
}

fn frame(messages: &[Message], compresses: bool) -> Vec<u8> {
    let plain = [0; HEADER].into_iter().chain(messages.iter().flat_map(encode)).collect();
    pack(plain, compresses.then(|| Compressor::new(1).unwrap()).as_mut())
}

#[test]
fn a_frame_gives_its_messages_back_unless_it_is_too_long() {
    for compresses in [false, true] {
        assert_eq!(take(&frame(&samples(), compresses)), Some(samples()));
        assert_eq!(take(&frame(&[Message::Refusal("a".repeat(LONGEST_FRAME))], compresses)), None);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(19), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_frame_is_refused_or_has_messages_that_can_be_used(
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6),
        compresses: bool,
    ) {
        let samples = samples();
        for messages in samples.chunks(1).chain([&samples[..]]) {
            let mut frame = frame(messages, compresses);
            damage.iter().for_each(|(at, byte)| *at.get_mut(&mut frame) = *byte);
            prop_assert!(take(&frame).is_none_or(|taken| taken.len() <= LONGEST_FRAME));
        }
    }
}
