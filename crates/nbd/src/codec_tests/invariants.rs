//! What must hold whatever bytes arrive. The fuzz target and the property tests both run this.

use crate::uri::Uri;
use crate::wire::Malformed;
use crate::wire::handshake::{Export, Greeting, Opt, OptionReply};
use crate::wire::replies::{Completion, Replies};
use crate::wire::transmission::{Request, command};

/// The first byte chooses a decoder for the rest.
pub fn everything(bytes: &[u8]) {
    let Some((choice, bytes)) = bytes.split_first() else { return };
    match choice % 8 {
        0 => _ = option(bytes),
        1 => _ = answer(bytes),
        2 => fixed_fields(bytes),
        3 => _ = Uri::parse(&String::from_utf8_lossy(bytes)),
        choice => replies(choice != 4, bytes),
    }
}

fn option(bytes: &[u8]) -> Option<()> {
    let (header, payload) = bytes.split_first_chunk()?;
    let option = Opt::decode(Opt::decode_header(header).ok()?.0, payload).ok()?;
    let again = option.encode();
    let (header, payload) = again.split_first_chunk().unwrap();
    assert_eq!(Opt::decode_header(header), Ok((option.code(), payload.len())));
    assert_eq!(Opt::decode(option.code(), payload), Ok(option));
    Some(())
}

fn answer(bytes: &[u8]) -> Option<()> {
    let (header, payload) = bytes.split_first_chunk()?;
    let answer =
        OptionReply::decode(OptionReply::decode_header(header, 7).ok()?.0, payload).ok()?;
    let again = answer.encode(7);
    let (header, payload) = again.split_first_chunk().unwrap();
    let (kind, len) = OptionReply::decode_header(header, 7).unwrap();
    assert_eq!(len, payload.len());
    match (OptionReply::decode(kind, payload).unwrap(), answer) {
        // Mending a message that is not UTF-8 can make it too long.
        (OptionReply::Refused { why, .. }, OptionReply::Refused { why: first, .. }) => {
            assert_eq!(why, first)
        }
        (second, first) => assert_eq!(second, first),
    }
    Some(())
}

fn fixed_fields(bytes: &[u8]) {
    if let Some(bytes) = bytes.first_chunk::<28>() {
        let _ = Greeting::decode(bytes.first_chunk().unwrap());
        let _ = Export::decode_oldstyle(bytes.first_chunk().unwrap());
        if let Ok(request) = Request::decode(bytes) {
            assert_eq!(request.encode(), bytes);
            assert!(request.range().end >= request.offset);
        }
    }
}

/// Gives `bytes` to `replies`, at most `step` at a time.
pub fn feed(
    replies: &mut Replies,
    mut bytes: &[u8],
    step: usize,
) -> (Vec<Completion>, Option<Malformed>) {
    let mut done = Vec::new();
    while !bytes.is_empty() {
        let space = replies.space();
        let len = space.len().min(step).min(bytes.len());
        assert!(len > 0);
        space[..len].copy_from_slice(bytes.split_off(..len).unwrap());
        match replies.advance(len) {
            Ok(completion) => done.extend(completion),
            Err(malformed) => return (done, Some(malformed)),
        }
    }
    (done, None)
}

/// Neither the way that the stream is cut nor what a buffer held before may show in the result.
fn replies(structured: bool, bytes: &[u8]) {
    let run = |step, stale| {
        let mut replies = Replies::new(structured, Some(1));
        let commands = [command::READ, command::READ, command::WRITE, command::BLOCK_STATUS];
        for (cookie, command) in (0..).zip(commands) {
            replies.expect(Request { flags: 0, command, cookie, offset: cookie * 8, len: 24 });
            replies.recycle(vec![stale; 32]);
        }
        let (mut done, malformed) = feed(&mut replies, bytes, step);
        assert_eq!(done.len() + replies.unanswered().len(), 4 - lost(malformed));
        done.retain(|completion| completion.rejection.is_none());
        for Completion { request, data, descriptors, .. } in &done {
            assert_eq!(data.len(), if request.command == command::READ { 24 } else { 0 });
            assert_eq!(descriptors.is_empty(), request.command != command::BLOCK_STATUS);
            assert!(descriptors.iter().all(|descriptor| descriptor.len > 0));
        }
        let results = done.into_iter().map(|done| (done.request, done.data, done.descriptors));
        (results.collect::<Vec<_>>(), malformed)
    };
    assert_eq!(run(usize::MAX, 0x11), run(3, 0xee));
}

/// A request whose reply turns out incomplete is neither done nor waiting.
fn lost(malformed: Option<Malformed>) -> usize {
    malformed.is_some_and(|malformed| malformed.0.ends_with("incomplete")).into()
}
