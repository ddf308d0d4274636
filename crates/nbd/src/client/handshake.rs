//! A client's side of negotiation. When TLS is wanted, nothing else is said before it stands.

use std::time::{Duration, Instant};

use rustix::io::Errno;

use crate::fault::{Fault, Result};
use crate::net::{Limit, Stream, tls};
use crate::wire::Malformed;
use crate::wire::handshake::{
    ALLOCATION, Answer, BlockSizes, Export, FIXED_NEWSTYLE, Greeting, INFO_BLOCK_SIZE, NO_ZEROES,
    Opt, PADDING, refusal,
};

/// No option that is sent here has nearly so many.
const MOST_ANSWERS: usize = 64;

/// What was agreed.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub export: Export,
    pub sizes: BlockSizes,
    pub oldstyle: bool,
    pub structured: bool,
    /// The server's number for `base:allocation`.
    pub context: Option<u32>,
    /// How long an answer takes that needs no storage.
    pub round_trip: Duration,
}

impl Terms {
    fn basic(export: Export) -> Self {
        let (sizes, round_trip) = (BlockSizes::PORTABLE, Duration::ZERO);
        Self { export, sizes, oldstyle: false, structured: false, context: None, round_trip }
    }
}

/// The answers to an option, or the reason and the words of its refusal.
type Outcome = std::result::Result<Vec<Answer>, (u32, String)>;

fn ask(stream: &Stream, option: &Opt, limit: Limit<'_>) -> Result<Outcome> {
    stream.write_all(&option.encode(), &[], limit)?;
    let mut answers = Vec::new();
    while answers.len() < MOST_ANSWERS {
        let (kind, len) = Answer::decode_header(&stream.read_array(limit)?, option.code())?;
        match Answer::decode(kind, &stream.read_vec(len, limit)?)? {
            Answer::Done => return Ok(Ok(answers)),
            // The protocol demands leaving, whichever option this answers.
            Answer::Refused { why: why @ refusal::SHUTDOWN, message } => {
                return give_up(stream, limit, refused(why, &message));
            }
            Answer::Refused { why, message } => return Ok(Err((why, message))),
            answer => answers.push(answer),
        }
    }
    Err(Malformed("an option's replies do not end").into())
}

fn give_up<T>(stream: &Stream, limit: Limit<'_>, fault: Fault) -> Result<T> {
    // It is only polite, and the fault says more than a failure here would.
    let _ = stream.write_all(&Opt::Abort.encode(), &[], limit);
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
    name: &str,
    tls: Option<&tls::Client>,
    limit: Limit<'_>,
) -> Result<Terms> {
    if Greeting::decode(&stream.read_array(limit)?)? == Greeting::Oldstyle {
        let export = Export::decode_oldstyle(&stream.read_array(limit)?)?;
        stream.read_array::<PADDING>(limit)?;
        return match (tls, name) {
            (Some(_), _) => Err(no_tls()),
            (None, "") => Ok(Terms { oldstyle: true, ..Terms::basic(export) }),
            (None, _) => Err(Fault::new(Errno::NOENT, "an oldstyle server has no named exports")),
        };
    }
    let flags = u16::from_be_bytes(stream.read_array(limit)?) & (FIXED_NEWSTYLE | NO_ZEROES);
    stream.write_all(&u32::from(flags).to_be_bytes(), &[], limit)?;
    if flags & FIXED_NEWSTYLE == 0 {
        return if tls.is_some() { Err(no_tls()) } else { by_name(stream, name, flags, limit) };
    }
    if let Some(tls) = tls {
        match ask(stream, &Opt::StartTls, limit)? {
            Ok(_) => stream.start_tls(tls.session()?, limit)?,
            Err(_) => return give_up(stream, limit, no_tls()),
        }
    }
    let asked = Instant::now();
    let structured = match ask(stream, &Opt::StructuredReplies, limit)? {
        // qemu hangs up on whoever goes on after this.
        Err((why @ refusal::TLS_REQUIRED, _)) => return give_up(stream, limit, refused(why, "")),
        outcome => outcome.is_ok(),
    };
    let round_trip = asked.elapsed();
    let context = if structured { select_allocation(stream, name, limit)? } else { None };
    let go = Opt::Info { go: true, export: name.into(), wanted: vec![INFO_BLOCK_SIZE] };
    let terms = match ask(stream, &go, limit)? {
        Ok(answers) => terms_in(&answers)?,
        Err((refusal::UNSUPPORTED, _)) => by_name(stream, name, flags, limit)?,
        Err((why, message)) => return give_up(stream, limit, refused(why, &message)),
    };
    Ok(Terms { structured, context, round_trip, ..terms })
}

fn select_allocation(stream: &Stream, name: &str, limit: Limit<'_>) -> Result<Option<u32>> {
    let option = Opt::Contexts { set: true, export: name.into(), queries: vec![ALLOCATION.into()] };
    let mut answers = ask(stream, &option, limit)?.into_iter().flatten();
    Ok(answers.find_map(|answer| match answer {
        Answer::Context { id, name } if name == ALLOCATION => Some(id),
        _ => None,
    }))
}

fn terms_in(answers: &[Answer]) -> Result<Terms> {
    let (mut export, mut sizes) = (None, BlockSizes::PORTABLE);
    for answer in answers {
        match answer {
            Answer::Export(named) => export = Some(*named),
            Answer::BlockSizes(named) => sizes = *named,
            _ => {}
        }
    }
    let export = export.ok_or(Malformed("the server did not name the export's size"))?;
    Ok(Terms { sizes, ..Terms::basic(export) })
}

/// The older way to choose an export, which a server can refuse only by hanging up.
fn by_name(stream: &Stream, name: &str, flags: u16, limit: Limit<'_>) -> Result<Terms> {
    stream.write_all(&Opt::ExportName(name.into()).encode(), &[], limit)?;
    let export = Export::decode(&stream.read_array(limit)?)?;
    if flags & NO_ZEROES == 0 {
        stream.read_array::<PADDING>(limit)?;
    }
    Ok(Terms::basic(export))
}
