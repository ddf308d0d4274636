//! Reading and writing the big-endian fields that messages are made of.

/// The longest name or message.
pub const LONGEST_STRING: usize = 4096;

/// How the other end broke the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed(pub &'static str);

impl Malformed {
    /// No violation by the peer, but the connection cannot continue after it either.
    pub const NO_MEMORY: Self = Self("too many replies are waiting for their turn");
}

pub type Result<T> = std::result::Result<T, Malformed>;

pub fn ensure(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Malformed(otherwise)) }
}

/// The rest of a message that is being taken apart.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    const SHORT: Malformed = Malformed("a message is shorter than its fields");

    pub fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or(Self::SHORT)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N)?.try_into().map_err(|_| Self::SHORT)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    pub fn string(&mut self, len: usize) -> Result<String> {
        ensure(len <= LONGEST_STRING, "a string is longer than 4096 bytes")?;
        let text = str::from_utf8(self.bytes(len)?).ok().filter(|text| !text.contains('\0'));
        text.map(String::from).ok_or(Malformed("a string is not UTF-8 text"))
    }

    /// A string that follows its length.
    pub fn counted_string(&mut self) -> Result<String> {
        let len = self.u32()?;
        self.string(len as usize)
    }

    /// A string that fills the message.
    pub fn last_string(&mut self) -> Result<String> {
        self.string(self.0.len())
    }

    pub fn end(&self) -> Result<()> {
        ensure(self.0.is_empty(), "a message is longer than its fields")
    }
}

/// A message that is being put together.
#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    pub fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn u16(self, value: u16) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn u32(self, value: u32) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn u64(self, value: u64) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    pub fn counted(self, bytes: &[u8]) -> Self {
        self.u32(bytes.len() as u32).bytes(bytes)
    }
}

/// Decodes an error message, which is worth showing even if it is too long or not UTF-8.
pub fn lenient_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST_STRING)]).into_owned()
}
