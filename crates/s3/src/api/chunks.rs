//! Decoding a body in `aws-chunked` framing, and checking the signatures of its chunks.
//!
//! Data is passed on as it arrives, before its chunk's signature can be checked. That is safe
//! because nothing is stored for good until the body has ended without an error.

use std::collections::VecDeque;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use s3s::{S3Error, S3Result, s3_error};
use sha2::{Digest, Sha256};

use super::signature::{Verified, is_same, sha256_hex};
use crate::store::hex;

const LONGEST_LINE: usize = 256;
const LONGEST_TRAILERS: usize = 16 << 10;
const TRAILER_SIGNATURE: &str = "x-amz-trailer-signature";

#[derive(Clone, Copy, PartialEq)]
enum Expect {
    SizeLine,
    Data(u64),
    EndOfChunk,
    Trailers,
}

/// Each chunk's signature covers the one before, so that none can be left out or moved.
struct Chain {
    last: Verified,
    claimed: String,
    digest: Sha256,
}

pub struct Chunks {
    chain: Option<Chain>,
    expect: Expect,
    /// What has arrived of the current line, or of the trailers.
    text: Vec<u8>,
}

pub fn broken(cause: impl std::fmt::Display) -> S3Error {
    s3_error!(IncompleteBody, "The body is broken: {cause}")
}

impl Chain {
    fn check(&mut self, kind: &str, digests: &[&str]) -> S3Result<()> {
        let signature = self.last.signer.sign(kind, &[&[&*self.last.signature], digests].concat());
        if !is_same(&signature, &self.claimed) {
            return Err(s3_error!(SignatureDoesNotMatch, "A chunk's signature is wrong."));
        }
        self.last.signature = signature;
        Ok(())
    }

    fn end_chunk(&mut self) -> S3Result<()> {
        let digest = hex(&self.digest.finalize_reset());
        self.check("AWS4-HMAC-SHA256-PAYLOAD", &[&sha256_hex(""), &digest])
    }
}

impl Chunks {
    /// With the request's signature if the chunks are signed.
    pub fn new(signed: Option<Verified>) -> Self {
        let chain =
            signed.map(|last| Chain { last, claimed: String::new(), digest: Sha256::new() });
        Self { chain, expect: Expect::SizeLine, text: Vec::new() }
    }

    pub fn feed(&mut self, mut input: Bytes, output: &mut VecDeque<Bytes>) -> S3Result<()> {
        while !input.is_empty() {
            match self.expect {
                Expect::Trailers if self.text.len() + input.len() > LONGEST_TRAILERS => {
                    return Err(broken("the trailers exceed 16 KiB"));
                }
                Expect::Trailers => self.text.extend_from_slice(&std::mem::take(&mut input)),
                Expect::Data(left) => {
                    let data = input.split_to(left.min(input.len() as u64) as usize);
                    let left = left - data.len() as u64;
                    self.expect = if left == 0 { Expect::EndOfChunk } else { Expect::Data(left) };
                    self.chain.iter_mut().for_each(|chain| chain.digest.update(&data));
                    output.push_back(data);
                }
                Expect::SizeLine | Expect::EndOfChunk => {
                    let end = input.iter().take(LONGEST_LINE).position(|&byte| byte == b'\n');
                    let len = end.map_or(input.len().min(LONGEST_LINE), |end| end + 1);
                    self.text.extend_from_slice(&input.split_to(len));
                    if self.text.len() >= LONGEST_LINE {
                        return Err(broken("a chunk's first line is too long"));
                    }
                    if end.is_some() {
                        self.end_line()?;
                    }
                }
            }
        }
        Ok(())
    }

    fn end_line(&mut self) -> S3Result<()> {
        let line = std::mem::take(&mut self.text);
        let line = str::from_utf8(&line).ok().and_then(|line| line.strip_suffix("\r\n"));
        self.expect = match (self.expect, line) {
            (Expect::EndOfChunk, Some("")) => Expect::SizeLine,
            (Expect::EndOfChunk, _) => return Err(broken("a chunk is longer than it says")),
            (_, line) => {
                let line = line.unwrap_or_default();
                let (digits, signature) =
                    line.split_once(";chunk-signature=").unwrap_or((line, ""));
                self.chain.iter_mut().for_each(|chain| chain.claimed = signature.into());
                match u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+')) {
                    None => return Err(broken("a chunk has no size")),
                    Some(0) => Expect::Trailers,
                    Some(size) => Expect::Data(size),
                }
            }
        };
        match (&mut self.chain, self.expect) {
            (Some(chain), Expect::SizeLine | Expect::Trailers) => chain.end_chunk(),
            _ => Ok(()),
        }
    }

    /// The trailers of a body that has ended.
    pub fn finish(self) -> S3Result<HeaderMap> {
        // Only the last, empty chunk proves that none before it is missing.
        if self.expect != Expect::Trailers {
            return Err(broken("the last chunk is missing"));
        }
        let invalid = || broken("a trailer is not valid");
        let (mut trailers, mut lines, mut claimed) = (HeaderMap::new(), Vec::new(), None);
        let text = str::from_utf8(&self.text).map_err(|_| invalid())?;
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            let (name, value) = line.split_once(':').ok_or_else(invalid)?;
            let (name, value) = (name.parse::<HeaderName>().map_err(|_| invalid())?, value.trim());
            if name == TRAILER_SIGNATURE {
                claimed = Some(value);
            } else {
                lines.push((name.to_string(), value));
                trailers.append(name, HeaderValue::from_str(value).map_err(|_| invalid())?);
            }
        }
        if let Some(mut chain) = self.chain.filter(|_| !lines.is_empty()) {
            lines.sort_by(|a, b| a.0.cmp(&b.0));
            let text = String::from_iter(lines.iter().map(|(name, v)| format!("{name}:{v}\n")));
            chain.claimed = claimed.unwrap_or_default().into();
            chain.check("AWS4-HMAC-SHA256-TRAILER", &[&sha256_hex(text)])?;
        }
        Ok(trailers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(pieces: &[&str]) -> S3Result<(Vec<Bytes>, HeaderMap)> {
        let (mut chunks, mut output) = (Chunks::new(None), VecDeque::new());
        pieces.iter().try_for_each(|piece| chunks.feed(piece.to_string().into(), &mut output))?;
        Ok((output.into(), chunks.finish()?))
    }

    #[test]
    fn a_chunk_is_passed_on_in_the_pieces_that_it_arrives_in() {
        let pieces = ["0000000005\r", "\nab", "cde\r", "\n0\r\nsum:1\r\n", "\r\n"];
        let (data, trailers) = decode(&pieces).unwrap();
        assert_eq!((data, &trailers["sum"]), (vec!["ab".into(), "cde".into()], &1.into()));
    }

    #[test]
    fn broken_framing_is_refused() {
        let long = format!("0\r\n{}", "a:b\r\n".repeat(4000));
        for bad in
            ["x\r\n", "+1\r\na\r\n0\r\n", "1\r\nab\r\n0\r\n", "1\r\na\r\n", "0\r\nx\r\n", &long]
        {
            assert!(decode(&[bad]).is_err(), "{bad:?}");
        }
    }
}
