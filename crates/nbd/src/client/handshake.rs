//! A client's side of negotiation. When TLS is wanted, no other option is sent before it.

use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::remote::Remote;
use crate::fault::{Fault, Result};
use crate::net::{Deadline, Stream};
use crate::wire::Malformed;
use crate::wire::handshake::{
    ALLOCATION, BlockSizes, Export, FIXED_NEWSTYLE, Greeting, INFO_BLOCK_SIZE, NO_ZEROES, Opt,
    OptionReply, PADDING, refusal,
};

/// The most replies to one option. No option that is sent here gets nearly so many.
const MOST_REPLIES: usize = 64;

/// What was agreed.
#[derive(Clone, Copy, Debug)]
pub struct Negotiated {
    pub export: Export,
    pub sizes: BlockSizes,
    pub oldstyle: bool,
    pub structured: bool,
    /// The server's number for `base:allocation`.
    pub context: Option<u32>,
    /// How long a reply takes that needs no storage.
    pub round_trip: Duration,
}

impl Negotiated {
    fn basic(export: Export) -> Self {
        let (sizes, round_trip) = (BlockSizes::PORTABLE, Duration::ZERO);
        Self { export, sizes, oldstyle: false, structured: false, context: None, round_trip }
    }
}

/// The replies to an option, or the code and the message of its refusal.
type Outcome = std::result::Result<Vec<OptionReply>, (u32, String)>;

fn ask(stream: &Stream, option: &Opt, deadline: Deadline<'_>) -> Result<Outcome> {
    stream.write_all(&option.encode(), &[], deadline)?;
    let mut replies = Vec::new();
    while replies.len() < MOST_REPLIES {
        let (kind, len) = OptionReply::decode_header(&stream.read_array(deadline)?, option.code())?;
        match OptionReply::decode(kind, &stream.read_vec(len, deadline)?)? {
            OptionReply::Done => return Ok(Ok(replies)),
            // The protocol demands leaving, whichever option this answers.
            OptionReply::Refused { why: why @ refusal::SHUTDOWN, message } => {
                return give_up(stream, deadline, refused(why, &message));
            }
            OptionReply::Refused { why, message } => return Ok(Err((why, message))),
            reply => replies.push(reply),
        }
    }
    Err(Malformed("an option's replies do not end").into())
}

fn give_up<T>(stream: &Stream, deadline: Deadline<'_>, fault: Fault) -> Result<T> {
    // `fault` says more than a failure to send this would.
    let _ = stream.write_all(&Opt::Abort.encode(), &[], deadline);
    stream.shut_down();
    Err(fault)
}

fn no_tls() -> Fault {
    Fault::new(Errno::PROTO, "the server does not offer TLS")
}

fn refused(why: u32, message: &str) -> Fault {
    let (errno, meaning) = match why {
        refusal::TLS_REQUIRED => (Errno::ACCESS, "the server requires TLS; use nbds or nbds+unix"),
        refusal::UNKNOWN_EXPORT => (Errno::NOENT, "the server has no such export"),
        refusal::POLICY => (Errno::ACCESS, "the server forbids it"),
        refusal::SHUTDOWN => (Errno::SHUTDOWN, "the server is shutting down"),
        _ => (Errno::INVAL, "the server refuses the export"),
    };
    let colon = if message.is_empty() { "" } else { ": " };
    Fault::new(errno, format!("{meaning}{colon}{}", message.trim()))
}

pub fn negotiate(
    stream: &mut Stream,
    remote: &Remote,
    deadline: Deadline<'_>,
) -> Result<Negotiated> {
    let (name, tls) = (remote.uri.export.as_str(), remote.tls.as_ref());
    if Greeting::decode(&stream.read_array(deadline)?)? == Greeting::Oldstyle {
        let export = Export::decode_oldstyle(&stream.read_array(deadline)?)?;
        stream.read_array::<PADDING>(deadline)?;
        return match (tls, name) {
            (Some(_), _) => Err(no_tls()),
            (None, "") => Ok(Negotiated { oldstyle: true, ..Negotiated::basic(export) }),
            (None, _) => Err(Fault::new(Errno::NOENT, "an oldstyle server has no named exports")),
        };
    }
    let flags = u16::from_be_bytes(stream.read_array(deadline)?) & (FIXED_NEWSTYLE | NO_ZEROES);
    stream.write_all(&u32::from(flags).to_be_bytes(), &[], deadline)?;
    if flags & FIXED_NEWSTYLE == 0 {
        return if tls.is_some() { Err(no_tls()) } else { by_name(stream, name, flags, deadline) };
    }
    if let Some(tls) = tls {
        match ask(stream, &Opt::StartTls, deadline)? {
            Ok(_) => stream.start_tls(tls.session()?, deadline)?,
            Err(_) => return give_up(stream, deadline, no_tls()),
        }
    }
    let asked = Instant::now();
    let structured = match ask(stream, &Opt::StructuredReplies, deadline)? {
        // qemu hangs up on whoever goes on after this.
        Err((why @ refusal::TLS_REQUIRED, _)) => {
            return give_up(stream, deadline, refused(why, ""));
        }
        outcome => outcome.is_ok(),
    };
    let round_trip = asked.elapsed();
    let context = if structured { select_allocation(stream, name, deadline)? } else { None };
    let wanted = remote.asks_block_sizes.then_some(INFO_BLOCK_SIZE).into_iter().collect();
    let go = Opt::Info { go: true, export: name.into(), wanted };
    let negotiated = match ask(stream, &go, deadline)? {
        Ok(replies) => negotiated_in(&replies)?,
        Err((refusal::UNSUPPORTED, _)) => by_name(stream, name, flags, deadline)?,
        Err((why, message)) => return give_up(stream, deadline, refused(why, &message)),
    };
    Ok(Negotiated { structured, context, round_trip, ..negotiated })
}

fn select_allocation(stream: &Stream, name: &str, deadline: Deadline<'_>) -> Result<Option<u32>> {
    let option = Opt::Contexts { set: true, export: name.into(), queries: vec![ALLOCATION.into()] };
    let mut replies = ask(stream, &option, deadline)?.into_iter().flatten();
    Ok(replies.find_map(|reply| match reply {
        OptionReply::Context { id, name } if name == ALLOCATION => Some(id),
        _ => None,
    }))
}

fn negotiated_in(replies: &[OptionReply]) -> Result<Negotiated> {
    let (mut export, mut sizes) = (None, BlockSizes::PORTABLE);
    for reply in replies {
        match reply {
            OptionReply::Export(named) => export = Some(*named),
            OptionReply::BlockSizes(named) => sizes = *named,
            _ => {}
        }
    }
    let export = export.ok_or(Malformed("the server did not name the export's size"))?;
    Ok(Negotiated { sizes, ..Negotiated::basic(export) })
}

/// The older way to choose an export, which a server can refuse only by hanging up.
fn by_name(stream: &Stream, name: &str, flags: u16, deadline: Deadline<'_>) -> Result<Negotiated> {
    stream.write_all(&Opt::ExportName(name.into()).encode(), &[], deadline)?;
    let export = Export::decode(&stream.read_array(deadline)?)?;
    if flags & NO_ZEROES == 0 {
        stream.read_array::<PADDING>(deadline)?;
    }
    Ok(Negotiated::basic(export))
}
