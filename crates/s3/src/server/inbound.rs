//! A request's body on its way to s3s.
//!
//! s3s holds each `aws-chunked` chunk whole before it passes it on, and some clients send a whole
//! object as one chunk. So unsigned chunks are cut into the pieces that they arrive in, and signed
//! ones, which cannot be cut, are refused beyond a limit.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::request::Parts;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::api::{Exchange, LONGEST_XML, header, is_framed, query};
use crate::store::lock;

const LONGEST_SIGNED_CHUNK: u64 = 2 << 20;
const LONGEST_LINE: usize = 256;
const CRLF: &[u8] = b"\r\n";

#[derive(Clone, Copy, PartialEq)]
enum Expect {
    SizeLine,
    Data(u64),
    EndOfChunk,
    Trailers,
}

struct Framing {
    is_signed: bool,
    expect: Expect,
    line: Vec<u8>,
}

fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

impl Framing {
    fn new(is_signed: bool) -> Self {
        Self { is_signed, expect: Expect::SizeLine, line: Vec::new() }
    }

    fn feed(&mut self, mut input: Bytes, output: &mut VecDeque<Bytes>) -> io::Result<()> {
        while !input.is_empty() {
            match self.expect {
                Expect::Trailers => output.push_back(std::mem::take(&mut input)),
                Expect::Data(left) => {
                    let data = input.split_to(left.min(input.len() as u64) as usize);
                    let left = left - data.len() as u64;
                    self.expect = if left == 0 { Expect::EndOfChunk } else { Expect::Data(left) };
                    match self.is_signed {
                        // A small piece would keep its whole receive buffer for as long as s3s
                        // keeps the chunk.
                        true if data.len() < 4096 => output.push_back(data.to_vec().into()),
                        true => output.push_back(data),
                        false => {
                            output.extend([
                                format!("{:x}\r\n", data.len()).into(),
                                data,
                                CRLF.into(),
                            ]);
                        }
                    }
                }
                Expect::SizeLine | Expect::EndOfChunk => {
                    let end = input.iter().take(LONGEST_LINE).position(|&byte| byte == b'\n');
                    let len = end.map_or(input.len().min(LONGEST_LINE), |end| end + 1);
                    self.line.extend_from_slice(&input.split_to(len));
                    if self.line.len() >= LONGEST_LINE {
                        return Err(malformed("a chunk's first line is too long"));
                    }
                    if end.is_some() {
                        self.end_line(output)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn end_line(&mut self, output: &mut VecDeque<Bytes>) -> io::Result<()> {
        let line = std::mem::take(&mut self.line);
        self.expect = match self.expect {
            Expect::EndOfChunk if line == CRLF => Expect::SizeLine,
            Expect::EndOfChunk => return Err(malformed("a chunk is longer than it says")),
            _ => match chunk_size(&line).ok_or_else(|| malformed("a chunk has no size"))? {
                0 => Expect::Trailers,
                size if self.is_signed && size > LONGEST_SIGNED_CHUNK => {
                    return Err(malformed("a signed chunk may have 2 MiB"));
                }
                size => Expect::Data(size),
            },
        };
        if self.is_signed || self.expect == Expect::Trailers {
            // Without leading zeros, since s3s reads only the first eight digits.
            let zeros = line.windows(2).take_while(|w| w[0] == b'0' && w[1].is_ascii_hexdigit());
            output.push_back(line[zeros.count()..].to_vec().into());
        }
        Ok(())
    }
}

fn chunk_size(line: &[u8]) -> Option<u64> {
    let digits = str::from_utf8(line).ok()?.split([';', '\r']).next()?;
    u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

pub struct Inbound {
    incoming: Incoming,
    exchange: Arc<Exchange>,
    framing: Option<Framing>,
    keeps_xml: bool,
    ready: VecDeque<Bytes>,
}

impl Inbound {
    pub fn new(head: &Parts, incoming: Incoming, exchange: &Arc<Exchange>) -> Self {
        let kind = header(&head.headers, "x-amz-content-sha256").unwrap_or_default();
        let framing = is_framed(&head.headers).then(|| Framing::new(!kind.contains("UNSIGNED")));
        let keeps_xml =
            query(&head.uri).iter().any(|(name, _)| name == "delete" || name == "tagging");
        Self {
            incoming,
            exchange: Arc::clone(exchange),
            framing,
            keeps_xml,
            ready: VecDeque::new(),
        }
    }

    fn take(&mut self, piece: Bytes) -> io::Result<()> {
        let before = self.exchange.received.fetch_add(piece.len() as u64, Relaxed);
        if self.keeps_xml && before < LONGEST_XML as u64 {
            lock(&self.exchange.xml).push(piece.clone());
        }
        match &mut self.framing {
            Some(framing) => framing.feed(piece, &mut self.ready)?,
            None => self.ready.push_back(piece),
        }
        Ok(())
    }
}

impl Body for Inbound {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        loop {
            if let Some(piece) = self.ready.pop_front() {
                return Poll::Ready(Some(Ok(Frame::data(piece))));
            }
            let Some(frame) = ready!(Pin::new(&mut self.incoming).poll_frame(context)) else {
                self.exchange.is_body_read.store(true, Relaxed);
                // Only the last, empty chunk's signature proves that none before it is missing.
                let is_cut = self.framing.take().is_some_and(|f| f.expect != Expect::Trailers);
                return Poll::Ready(is_cut.then(|| Err(malformed("the last chunk is missing"))));
            };
            if let Ok(piece) = frame.map_err(io::Error::other)?.into_data() {
                self.take(piece)?;
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        if self.framing.is_some() { SizeHint::default() } else { self.incoming.size_hint() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reframe(is_signed: bool, pieces: &[&'static str]) -> io::Result<String> {
        let (mut framing, mut output) = (Framing::new(is_signed), VecDeque::new());
        pieces.iter().try_for_each(|piece| framing.feed(Bytes::from(*piece), &mut output))?;
        Ok(String::from_utf8(Vec::from(output).concat()).unwrap())
    }

    #[test]
    fn an_unsigned_chunk_is_cut_where_it_arrives_in_pieces() {
        let output = reframe(false, &["5\r", "\nab", "cde\r", "\n0\r\nsum:1\r\n", "\r\n"]).unwrap();
        assert_eq!(output, "2\r\nab\r\n3\r\ncde\r\n0\r\nsum:1\r\n\r\n");
    }

    #[test]
    fn a_signed_chunk_passes_whole_up_to_the_limit() {
        let output = reframe(true, &["0000000005;s=1\r\nab", "cde\r\n0;s=2\r\n\r\n"]).unwrap();
        assert_eq!(output, "5;s=1\r\nabcde\r\n0;s=2\r\n\r\n");
        for bad in ["200001;s=1\r\n", "x\r\n", "+1\r\n", "1\r\nab\r\n"] {
            assert!(reframe(true, &[bad]).is_err(), "{bad:?}");
        }
    }
}
