//! A server's side of negotiation. There is one export, which answers to every name.
//!
//! A server with certificates agrees to nothing before TLS, so no state can survive into it.

use rustix::io::Errno;

use super::{SIZES, Server};
use crate::fault::{Fault, Result};
use crate::net::{Limit, Stream};
use crate::wire::Malformed;
use crate::wire::handshake::{
    ALLOCATION, Answer, FIXED_NEWSTYLE, Greeting, NO_ZEROES, Opt, PADDING, refusal,
};

/// The number that clients are given for `base:allocation`.
pub const CONTEXT: u32 = 1;

#[derive(Clone, Copy, Default)]
pub struct Agreed {
    pub structured: bool,
    pub allocation: bool,
}

fn refuse(why: u32, message: &str) -> Vec<Answer> {
    vec![Answer::Refused { why, message: message.into() }]
}

/// `None` means that the client has left in good order.
pub fn negotiate(server: &Server, stream: &mut Stream, limit: Limit<'_>) -> Result<Option<Agreed>> {
    let offered = FIXED_NEWSTYLE | NO_ZEROES;
    stream.write_all(&Greeting::encode(offered), &[], limit)?;
    let flags = u32::from_be_bytes(stream.read_array(limit)?);
    if flags & !u32::from(offered) != 0 {
        return Err(Malformed("the client's flags are unknown").into());
    }
    let mut agreed = Agreed::default();
    loop {
        let (code, len) = Opt::decode_header(&stream.read_array(limit)?)?;
        let option = Opt::decode(code, &stream.read_vec(len, limit)?);
        let pending_tls = server.tls.as_ref().filter(|_| !stream.is_encrypted());
        let reply = |answers: Vec<Answer>| {
            let bytes: Vec<u8> = answers.iter().flat_map(|answer| answer.encode(code)).collect();
            stream.write_all(&bytes, &[], limit)
        };
        agreed.allocation &= code != Opt::SET_CONTEXTS;
        match (option, pending_tls) {
            (Ok(Opt::Abort), _) => return reply(vec![Answer::Done]).map(|()| None),
            (Ok(Opt::StartTls), Some(config)) => {
                reply(vec![Answer::Done])?;
                let session = rustls::ServerConnection::new(config.clone());
                let session = session.map_err(|why| Fault::new(Errno::PROTO, why.to_string()))?;
                stream.start_tls(session.into(), limit)?;
            }
            // This option has no way of being refused.
            (Ok(Opt::ExportName(_)), Some(_)) => {
                return Err(Fault::new(Errno::ACCESS, "the client did not start TLS"));
            }
            (Err(malformed), _) if code == Opt::EXPORT_NAME => return Err(malformed.into()),
            (Err(Malformed(why)), tls) if tls.is_none() || code == Opt::StartTls.code() => {
                reply(refuse(refusal::INVALID, why))?;
            }
            (Err(_), _) | (Ok(_), Some(_)) => {
                reply(refuse(refusal::TLS_REQUIRED, "TLS is required"))?;
            }
            (Ok(Opt::ExportName(_)), None) => {
                let padding = if flags & u32::from(NO_ZEROES) == 0 { PADDING } else { 0 };
                stream.write_all(&server.export.encode(), &[0; PADDING][..padding], limit)?;
                return Ok(Some(agreed));
            }
            (Ok(option), None) => {
                reply(answers(server, &option, &mut agreed))?;
                if let Opt::Info { go: true, .. } = option {
                    return Ok(Some(agreed));
                }
            }
        }
    }
}

fn answers(server: &Server, option: &Opt, agreed: &mut Agreed) -> Vec<Answer> {
    let mut answers = match option {
        Opt::List => vec![Answer::Name(String::new())],
        Opt::Info { .. } => vec![Answer::Export(server.export), Answer::BlockSizes(SIZES)],
        Opt::StructuredReplies => {
            agreed.structured = true;
            Vec::new()
        }
        Opt::Contexts { set: true, .. } if !agreed.structured => {
            return refuse(refusal::INVALID, "structured replies must come first");
        }
        Opt::Contexts { set, queries, .. } => {
            let has = |wanted: &str| queries.iter().any(|query| query == wanted);
            let found = has(ALLOCATION) || !set && (queries.is_empty() || has("base:"));
            agreed.allocation |= found && *set;
            let id = if *set { CONTEXT } else { 0 };
            found.then(|| Answer::Context { id, name: ALLOCATION.into() }).into_iter().collect()
        }
        Opt::StartTls if server.tls.is_some() => {
            return refuse(refusal::INVALID, "TLS has already been started");
        }
        Opt::StartTls => return refuse(refusal::POLICY, "this server has no certificates"),
        _ => return refuse(refusal::UNSUPPORTED, "the option is unknown"),
    };
    answers.push(Answer::Done);
    answers
}
