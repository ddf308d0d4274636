//! A server's side of negotiation. There is one export, which answers to every name.
//!
//! A server with certificates agrees to nothing before TLS, so no state can survive into it.

use std::sync::Arc;

use rustix::io::Errno;

use super::image::SIZES;
use crate::fault::{Fault, Result};
use crate::net::{Deadline, Stream};
use crate::wire::Malformed;
use crate::wire::handshake::{
    ALLOCATION, Export, FIXED_NEWSTYLE, Greeting, NO_ZEROES, Opt, OptionReply, PADDING, refusal,
};

/// The number that clients are given for `base:allocation`.
pub const CONTEXT: u32 = 1;

#[derive(Clone, Copy, Default)]
pub struct Negotiated {
    pub structured: bool,
    pub allocation: bool,
}

fn refuse(why: u32, message: &str) -> Vec<OptionReply> {
    vec![OptionReply::Refused { why, message: message.into() }]
}

/// `None` means that the client has left in good order.
pub fn negotiate(
    export: Export,
    tls: Option<&Arc<rustls::ServerConfig>>,
    stream: &mut Stream,
    deadline: Deadline<'_>,
) -> Result<Option<Negotiated>> {
    let offered = FIXED_NEWSTYLE | NO_ZEROES;
    stream.write_all(&Greeting::encode(offered), &[], deadline)?;
    let flags = u32::from_be_bytes(stream.read_array(deadline)?);
    if flags & !u32::from(offered) != 0 {
        return Err(Malformed("the client's flags are unknown").into());
    }
    let mut negotiated = Negotiated::default();
    loop {
        let (code, len) = Opt::decode_header(&stream.read_array(deadline)?)?;
        let option = Opt::decode(code, &stream.read_vec(len, deadline)?);
        let pending_tls = tls.filter(|_| !stream.is_encrypted());
        let reply = |replies: Vec<OptionReply>| {
            let bytes: Vec<u8> = replies.iter().flat_map(|one| one.encode(code)).collect();
            stream.write_all(&bytes, &[], deadline)
        };
        negotiated.allocation &= code != Opt::SET_CONTEXTS;
        match (option, pending_tls) {
            (Ok(Opt::Abort), _) => return reply(vec![OptionReply::Done]).map(|()| None),
            (Ok(Opt::StartTls), Some(config)) => {
                reply(vec![OptionReply::Done])?;
                let session = rustls::ServerConnection::new(config.clone());
                let session = session.map_err(|why| Fault::new(Errno::PROTO, why.to_string()))?;
                stream.start_tls(session.into(), deadline)?;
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
                stream.write_all(&export.encode(), &[0; PADDING][..padding], deadline)?;
                return Ok(Some(negotiated));
            }
            (Ok(option), None) => {
                reply(replies_to(export, tls.is_some(), &option, &mut negotiated))?;
                if let Opt::Info { go: true, .. } = option {
                    return Ok(Some(negotiated));
                }
            }
        }
    }
}

fn replies_to(
    export: Export,
    has_tls: bool,
    option: &Opt,
    negotiated: &mut Negotiated,
) -> Vec<OptionReply> {
    let mut replies = match option {
        Opt::List => vec![OptionReply::Name(String::new())],
        Opt::Info { .. } => vec![OptionReply::Export(export), OptionReply::BlockSizes(SIZES)],
        Opt::StructuredReplies => {
            negotiated.structured = true;
            Vec::new()
        }
        Opt::Contexts { set: true, .. } if !negotiated.structured => {
            return refuse(refusal::INVALID, "structured replies must come first");
        }
        Opt::Contexts { set, queries, .. } => {
            let has = |wanted: &str| queries.iter().any(|query| query == wanted);
            let found = has(ALLOCATION) || !set && (queries.is_empty() || has("base:"));
            negotiated.allocation |= found && *set;
            let id = if *set { CONTEXT } else { 0 };
            found
                .then(|| OptionReply::Context { id, name: ALLOCATION.into() })
                .into_iter()
                .collect()
        }
        Opt::StartTls if has_tls => {
            return refuse(refusal::INVALID, "TLS has already been started");
        }
        Opt::StartTls => return refuse(refusal::POLICY, "this server has no certificates"),
        _ => return refuse(refusal::UNSUPPORTED, "the option is unknown"),
    };
    replies.push(OptionReply::Done);
    replies
}
