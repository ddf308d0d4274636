//! Seeded property tests of the codec.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::invariants::{everything, feed};
use crate::wire::Malformed;
use crate::wire::handshake::{BlockSizes, Export, Opt, OptionReply, refusal};
use crate::wire::replies::Replies;
use crate::wire::transmission::{Descriptor, Request, command, error};

fn config() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(10809);
    ProptestConfig { cases: 500, rng_seed, failure_persistence: None, ..Default::default() }
}

fn text() -> impl Strategy<Value = String> {
    vec(proptest::char::range('\u{1}', '\u{2fff}'), 0..12).prop_map(String::from_iter)
}

fn option() -> impl Strategy<Value = Opt> {
    prop_oneof![
        text().prop_map(Opt::ExportName),
        proptest::sample::select(vec![Opt::Abort, Opt::List, Opt::StartTls, Opt::Unknown(11)]),
        (any::<bool>(), text(), vec(any::<u16>(), 0..4))
            .prop_map(|(go, export, wanted)| Opt::Info { go, export, wanted }),
        (any::<bool>(), text(), vec(text(), 0..4))
            .prop_map(|(set, export, queries)| Opt::Contexts { set, export, queries }),
    ]
}

fn answer() -> impl Strategy<Value = OptionReply> {
    prop_oneof![
        Just(OptionReply::Done),
        Just(OptionReply::BlockSizes(BlockSizes::PORTABLE)),
        text().prop_map(OptionReply::Name),
        (0..1u64 << 63, any::<u16>())
            .prop_map(|(size, flags)| OptionReply::Export(Export { size, flags })),
        (any::<u32>(), text()).prop_map(|(id, name)| OptionReply::Context { id, name }),
        text().prop_map(|message| OptionReply::Refused { why: refusal::POLICY, message }),
    ]
}

fn request(command: u16, cookie: u64, len: usize) -> Request {
    Request { flags: 0, command, cookie, offset: cookie * 8, len: len as u32 }
}

fn hole_chunk(request: &Request, offset: u64, len: usize) -> Vec<u8> {
    let head = [0x66, 0x8e, 0x33, 0xef, 0, 0, 0, 2];
    let (cookie, offset, len) = (request.cookie, offset, len as u32);
    [&head[..], &cookie.to_be_bytes(), &[0, 0, 0, 12], &offset.to_be_bytes(), &len.to_be_bytes()]
        .concat()
}

/// The chunks of a read that is cut into runs of equal bytes, none of them marked as the last.
fn chunks(request: &Request, data: &[u8]) -> Vec<Vec<u8>> {
    let mut at = request.offset;
    let chunk = |run: &[u8]| {
        let offset = at;
        at += run.len() as u64;
        match run[0] {
            0 => hole_chunk(request, offset, run.len()),
            _ => [&request.data_chunk(offset, run.len(), false), run].concat(),
        }
    };
    data.chunk_by(|a, b| a == b).map(chunk).collect()
}

/// Two reads, and their chunks in any order.
fn two_reads() -> impl Strategy<Value = (Vec<Vec<u8>>, Vec<Vec<u8>>)> {
    vec(vec(0..3u8, 24), 2).prop_flat_map(|reads| {
        let of = |cookie: usize| chunks(&request(command::READ, cookie as u64, 24), &reads[cookie]);
        (Just(reads.clone()), Just([of(0), of(1)].concat()).prop_shuffle())
    })
}

fn expecting_two_reads() -> (Replies, Vec<u8>) {
    let mut replies = Replies::new(true, Some(1));
    let requests = [0, 1].map(|cookie| request(command::READ, cookie, 24));
    for request in requests {
        replies.expect(request);
        replies.recycle(vec![0xee; 24]);
    }
    (replies, requests.map(|request| request.empty_chunk()).concat())
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn options_and_answers_survive_the_wire(option in option(), answer in answer()) {
        let bytes = option.encode();
        let (header, payload) = bytes.split_first_chunk().unwrap();
        prop_assert_eq!(Opt::decode_header(header), Ok((option.code(), payload.len())));
        prop_assert_eq!(Opt::decode(option.code(), payload), Ok(option));

        let bytes = answer.encode(7);
        let (header, payload) = bytes.split_first_chunk().unwrap();
        prop_assert!(OptionReply::decode_header(header, 6).is_err());
        let (kind, _) = OptionReply::decode_header(header, 7).unwrap();
        prop_assert_eq!(OptionReply::decode(kind, payload), Ok(answer));
    }

    #[test]
    fn interleaved_chunks_are_put_together((reads, chunks) in two_reads(), step in 1..50usize) {
        let (mut replies, ends) = expecting_two_reads();
        let (done, malformed) = feed(&mut replies, &[chunks.concat(), ends].concat(), step);
        prop_assert_eq!(malformed, None);
        prop_assert_eq!(done.into_iter().map(|done| done.data).collect::<Vec<_>>(), reads);
    }

    #[test]
    fn a_missing_or_repeated_chunk_is_noticed((_, mut chunks) in two_reads(), repeat: bool) {
        let complaint = if repeat {
            chunks.push(chunks[0].clone());
            "the chunks of a reply overlap"
        } else {
            chunks.pop();
            "a reply claims success but is incomplete"
        };
        let (mut replies, ends) = expecting_two_reads();
        let (_, malformed) = feed(&mut replies, &[chunks.concat(), ends].concat(), usize::MAX);
        prop_assert_eq!(malformed, Some(Malformed(complaint)));
    }

    #[test]
    fn a_block_status_arrives_unless_an_extent_is_empty(all in vec((0..9u32, 0..4u8), 1..6)) {
        let of = |(len, state): &(u32, u8)| Descriptor { len: *len, hole: state & 1 > 0, zero: *state > 1 };
        let descriptors: Vec<_> = all.iter().map(of).collect();
        let (mut replies, asked) = (Replies::new(true, Some(1)), request(command::BLOCK_STATUS, 3, 9));
        replies.expect(asked);
        let (done, _) = feed(&mut replies, &asked.status_chunk(1, &descriptors), 5);
        let valid = descriptors.iter().all(|descriptor| descriptor.len > 0);
        prop_assert_eq!(done.first().map(|done| &done.descriptors), valid.then_some(&descriptors));
    }

    #[test]
    fn damaged_messages_break_nothing(
        option in option(),
        answer in answer(),
        (_, chunks) in two_reads(),
        damage in vec((any::<proptest::sample::Index>(), any::<u8>()), 0..4),
    ) {
        let write = request(command::WRITE, 2, 24);
        let stream = [write.error_chunk(error::IO, "no"), chunks.concat(), expecting_two_reads().1];
        let messages = [
            (0, option.encode()),
            (1, answer.encode(7)),
            (2, write.encode()),
            (3, b"nbds+unix://me@/a%20b?socket=%00s&tls-verify-peer=0".to_vec()),
            (4, [request(command::READ, 0, 24).simple_reply(0), vec![7; 24]].concat()),
            (5, stream.concat()),
        ];
        for (choice, mut bytes) in messages {
            damage.iter().for_each(|(index, byte)| *index.get_mut(&mut bytes) = *byte);
            everything(&[&[choice], &bytes[..]].concat());
        }
    }
}

#[test]
fn one_error_chunk_fails_a_read_that_is_otherwise_whole() {
    let read = request(command::READ, 0, 24);
    let stream = [chunks(&read, &[1; 24]).concat(), read.error_chunk(error::IO, "bad sector")];
    let (done, _) = feed(&mut expecting_two_reads().0, &stream.concat(), 7);
    assert_eq!(done[0].rejection.as_ref().unwrap().message, "bad sector");
}
