//! The NBD protocol as values and bytes, for both ends. Nothing here does I/O or depends on
//! another module, and no input makes it panic or allocate without bound.
//!
//! The protocol is defined by `doc/proto.md` of <https://github.com/NetworkBlockDevice/nbd>.

pub mod handshake;
pub mod replies;
pub mod transmission;

/// The longest name or message.
pub const LONGEST_STRING: usize = 4096;

/// How the other end broke the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed(pub &'static str);

impl Malformed {
    /// Nobody's fault, but it loses the stream in the same way.
    pub const NO_MEMORY: Self = Self("too many replies are waiting for their turn");
}

pub type Result<T> = std::result::Result<T, Malformed>;

fn ensure(holds: bool, otherwise: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Malformed(otherwise)) }
}

/// The rest of a message that is being taken apart.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    const SHORT: Malformed = Malformed("a message is shorter than its fields");

    fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or(Self::SHORT)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N)?.try_into().map_err(|_| Self::SHORT)
    }

    fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    fn string(&mut self, len: usize) -> Result<String> {
        ensure(len <= LONGEST_STRING, "a string is longer than 4096 bytes")?;
        let text = str::from_utf8(self.bytes(len)?).ok().filter(|text| !text.contains('\0'));
        text.map(String::from).ok_or(Malformed("a string is not UTF-8 text"))
    }

    /// A string that follows its length.
    fn counted_string(&mut self) -> Result<String> {
        let len = self.u32()?;
        self.string(len as usize)
    }

    /// A string that fills the message.
    fn last_string(&mut self) -> Result<String> {
        self.string(self.0.len())
    }

    fn end(&self) -> Result<()> {
        ensure(self.0.is_empty(), "a message is longer than its fields")
    }
}

/// A message that is being put together.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn u16(self, value: u16) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    fn u32(self, value: u32) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    fn u64(self, value: u64) -> Self {
        self.bytes(&value.to_be_bytes())
    }

    fn counted(self, bytes: &[u8]) -> Self {
        self.u32(bytes.len() as u32).bytes(bytes)
    }
}

/// Words for people, which are worth showing even if they break the rules for strings.
fn lenient_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST_STRING)]).into_owned()
}
