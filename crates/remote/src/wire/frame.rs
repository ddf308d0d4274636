//! Frames: a length, and then some messages, which may be compressed together.

use std::borrow::Cow;

use super::messages::Message;
use crate::trouble::Trouble;

pub const HEADER: usize = 4;
/// The most bytes of messages in a frame, compressed or not.
pub const LONGEST_FRAME: usize = 4 << 20;
const IS_COMPRESSED: u32 = 1 << 31;

pub type Compressor = zstd::bulk::Compressor<'static>;
pub type Decompressor = zstd::bulk::Decompressor<'static>;

/// Makes a frame of `frame`, which has room for a header before its encoded messages. They are
/// compressed if there is a compressor and that makes them shorter.
pub fn pack(mut frame: Vec<u8>, compressor: Option<&mut Compressor>) -> Vec<u8> {
    let compressed = compressor.and_then(|compressor| compressor.compress(&frame[HEADER..]).ok());
    let mut flag = 0;
    if let Some(compressed) = compressed.filter(|it| it.len() < frame.len() - HEADER) {
        frame.truncate(HEADER);
        frame.extend(compressed);
        flag = IS_COMPRESSED;
    }
    let header = (frame.len() - HEADER) as u32 | flag;
    frame[..HEADER].copy_from_slice(&header.to_le_bytes());
    frame
}

/// How many bytes follow a header.
pub fn body_length(header: [u8; HEADER]) -> Result<usize, Trouble> {
    let length = (u32::from_le_bytes(header) & !IS_COMPRESSED) as usize;
    if length <= LONGEST_FRAME { Ok(length) } else { Err(Trouble::Violation("too long a frame")) }
}

/// The encoded messages of a frame.
pub fn unpack<'b>(
    header: [u8; HEADER],
    body: &'b [u8],
    decompressor: &mut Decompressor,
) -> Result<Cow<'b, [u8]>, Trouble> {
    if u32::from_le_bytes(header) & IS_COMPRESSED == 0 {
        return Ok(body.into());
    }
    let size = zstd::zstd_safe::get_frame_content_size(body).ok().flatten();
    let size = size.filter(|&size| size <= LONGEST_FRAME as u64);
    let bytes = size.and_then(|size| decompressor.decompress(body, size as usize).ok());
    bytes.map(Cow::Owned).ok_or(Trouble::Violation("a frame that does not decompress"))
}

/// Takes the first message off `bytes`. Also returns how long it was.
pub fn decode(bytes: &mut &[u8]) -> Result<(Message, usize), Trouble> {
    let (message, rest) = postcard::take_from_bytes(bytes)
        .map_err(|_| Trouble::Violation("a message that makes no sense"))?;
    Ok((message, std::mem::replace(bytes, rest).len() - rest.len()))
}
