//! The messages that come before the first request: the greeting, options and their replies.

use super::fields::{Fields, Malformed, Message, Result, ensure, lenient_text};

const NBD_MAGIC: u64 = u64::from_be_bytes(*b"NBDMAGIC");
const OPTION_MAGIC: u64 = u64::from_be_bytes(*b"IHAVEOPT");
const OLDSTYLE_MAGIC: u64 = 0x0000_4202_8186_1253;
const OPTION_REPLY_MAGIC: u64 = 0x0003_e889_0455_65a9;

/// The most bytes in an option or its reply. The longest sensible one has a few strings.
pub const LONGEST_PAYLOAD: u32 = 1 << 20;
/// The zeros after an export's size and flags, unless [`NO_ZEROES`] was agreed.
pub const PADDING: usize = 124;
/// The metadata context that tells data from holes.
pub const ALLOCATION: &str = "base:allocation";

/// A handshake flag, of the server and of the client.
pub const FIXED_NEWSTYLE: u16 = 1 << 0;
/// A handshake flag, of the server and of the client.
pub const NO_ZEROES: u16 = 1 << 1;

/// The information request by which a client promises to obey [`BlockSizes`].
pub const INFO_BLOCK_SIZE: u16 = 3;
const INFO_EXPORT: u16 = 0;

/// The transmission flags.
pub mod offers {
    pub const FLAGS: u16 = 1 << 0;
    pub const READ_ONLY: u16 = 1 << 1;
    pub const FLUSH: u16 = 1 << 2;
    pub const FUA: u16 = 1 << 3;
    pub const TRIM: u16 = 1 << 5;
    pub const WRITE_ZEROES: u16 = 1 << 6;
    pub const MULTI_CONN: u16 = 1 << 8;
    pub const CACHE: u16 = 1 << 10;
    pub const FAST_ZERO: u16 = 1 << 11;
}

/// Why an option is refused.
pub mod refusal {
    pub(super) const BIT: u32 = 1 << 31;
    pub const UNSUPPORTED: u32 = BIT + 1;
    pub const POLICY: u32 = BIT + 2;
    pub const INVALID: u32 = BIT + 3;
    pub const TLS_REQUIRED: u32 = BIT + 5;
    pub const UNKNOWN_EXPORT: u32 = BIT + 6;
    pub const SHUTDOWN: u32 = BIT + 7;
}

/// The first sixteen bytes from a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Greeting {
    /// The export's size, 32 bits of flags and [`PADDING`] follow.
    Oldstyle,
    /// 16 bits of handshake flags follow.
    Newstyle,
}

impl Greeting {
    pub fn decode(bytes: &[u8; 16]) -> Result<Self> {
        let mut fields = Fields(bytes);
        match (fields.u64()?, fields.u64()?) {
            (NBD_MAGIC, OLDSTYLE_MAGIC) => Ok(Self::Oldstyle),
            (NBD_MAGIC, OPTION_MAGIC) => Ok(Self::Newstyle),
            _ => Err(Malformed("this is not an NBD server")),
        }
    }

    /// A newstyle greeting with its flags.
    pub fn encode(flags: u16) -> Vec<u8> {
        Message::default().u64(NBD_MAGIC).u64(OPTION_MAGIC).u16(flags).0
    }
}

/// An export's size, and what it [`offers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Export {
    pub size: u64,
    pub flags: u16,
}

impl Export {
    pub fn offers(&self, flag: u16) -> bool {
        self.flags & offers::FLAGS != 0 && self.flags & flag != 0
    }

    fn new(size: u64, flags: u16) -> Result<Self> {
        ensure(i64::try_from(size).is_ok(), "the export claims to have 8 EiB or more")?;
        Ok(Self { size, flags })
    }

    /// The answer to [`Opt::ExportName`], without its padding.
    pub fn decode(bytes: &[u8; 10]) -> Result<Self> {
        let mut fields = Fields(bytes);
        Self::new(fields.u64()?, fields.u16()?)
    }

    /// What follows [`Greeting::Oldstyle`], without its padding.
    pub fn decode_oldstyle(bytes: &[u8; 12]) -> Result<Self> {
        let mut fields = Fields(bytes);
        Self::new(fields.u64()?, fields.u32()? as u16)
    }

    pub fn encode(&self) -> Vec<u8> {
        Message::default().u64(self.size).u16(self.flags).0
    }
}

/// An export's size constraints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockSizes {
    pub minimum: u32,
    pub preferred: u32,
    pub longest_payload: u32,
}

impl BlockSizes {
    /// What every server that names no constraints can take.
    pub const PORTABLE: Self = Self { minimum: 512, preferred: 4096, longest_payload: 32 << 20 };

    fn decode(fields: &mut Fields<'_>) -> Result<Self> {
        let (minimum, preferred, longest_payload) = (fields.u32()?, fields.u32()?, fields.u32()?);
        let sane = minimum.is_power_of_two() && minimum <= (64 << 10).min(longest_payload);
        ensure(sane, "the export's size constraints are impossible")?;
        Ok(Self { minimum, preferred, longest_payload })
    }
}

/// An option, which a client sends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Opt {
    ExportName(String),
    Abort,
    List,
    StartTls,
    /// `NBD_OPT_GO` if `go`, and otherwise `NBD_OPT_INFO`.
    Info {
        go: bool,
        export: String,
        wanted: Vec<u16>,
    },
    StructuredReplies,
    /// `NBD_OPT_SET_META_CONTEXT` if `set`, and otherwise `NBD_OPT_LIST_META_CONTEXT`.
    Contexts {
        set: bool,
        export: String,
        queries: Vec<String>,
    },
    Unknown(u32),
}

impl Opt {
    pub const EXPORT_NAME: u32 = 1;
    pub const SET_CONTEXTS: u32 = 10;

    pub fn code(&self) -> u32 {
        match self {
            Self::ExportName(_) => Self::EXPORT_NAME,
            Self::Abort => 2,
            Self::List => 3,
            Self::StartTls => 5,
            Self::Info { go: false, .. } => 6,
            Self::Info { go: true, .. } => 7,
            Self::StructuredReplies => 8,
            Self::Contexts { set: false, .. } => 9,
            Self::Contexts { set: true, .. } => Self::SET_CONTEXTS,
            Self::Unknown(code) => *code,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let empty = Message::default();
        let payload = match self {
            Self::ExportName(name) => empty.bytes(name.as_bytes()),
            Self::Info { export, wanted, .. } => {
                let head = empty.counted(export.as_bytes()).u16(wanted.len() as u16);
                wanted.iter().fold(head, |message, kind| message.u16(*kind))
            }
            Self::Contexts { export, queries, .. } => {
                let head = empty.counted(export.as_bytes()).u32(queries.len() as u32);
                queries.iter().fold(head, |message, query| message.counted(query.as_bytes()))
            }
            _ => empty,
        };
        Message::default().u64(OPTION_MAGIC).u32(self.code()).counted(&payload.0).0
    }

    /// The option's code, and the length of its payload.
    pub fn decode_header(bytes: &[u8; 16]) -> Result<(u32, usize)> {
        let mut fields = Fields(bytes);
        ensure(fields.u64()? == OPTION_MAGIC, "an option has the wrong magic number")?;
        let (code, len) = (fields.u32()?, fields.u32()?);
        ensure(len <= LONGEST_PAYLOAD, "an option is longer than 1 MiB")?;
        Ok((code, len as usize))
    }

    pub fn decode(code: u32, payload: &[u8]) -> Result<Self> {
        let mut fields = Fields(payload);
        let option = match code {
            Self::EXPORT_NAME => Self::ExportName(fields.last_string()?),
            2 => return Ok(Self::Abort),
            3 => Self::List,
            5 => Self::StartTls,
            6 | 7 => {
                let export = fields.counted_string()?;
                let wanted = (0..fields.u16()?).map(|_| fields.u16()).collect::<Result<_>>()?;
                Self::Info { go: code == 7, export, wanted }
            }
            8 => Self::StructuredReplies,
            9 | Self::SET_CONTEXTS => {
                let (export, count) = (fields.counted_string()?, fields.u32()?);
                let queries = (0..count).map(|_| fields.counted_string()).collect::<Result<_>>()?;
                Self::Contexts { set: code == Self::SET_CONTEXTS, export, queries }
            }
            _ => return Ok(Self::Unknown(code)),
        };
        fields.end().map(|()| option)
    }
}

/// A server's reply to an option. `Done` or `Refused` is the last one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OptionReply {
    Done,
    Name(String),
    Export(Export),
    BlockSizes(BlockSizes),
    /// Information of a type that is of no use here.
    OtherInfo(u16),
    Context {
        id: u32,
        name: String,
    },
    Refused {
        why: u32,
        message: String,
    },
}

impl OptionReply {
    pub fn encode(&self, option: u32) -> Vec<u8> {
        let empty = Message::default();
        let (kind, payload) = match self {
            Self::Done => (1, empty),
            Self::Name(name) => (2, empty.counted(name.as_bytes())),
            Self::Export(export) => (3, empty.u16(INFO_EXPORT).bytes(&export.encode())),
            Self::BlockSizes(sizes) => {
                let head = empty.u16(INFO_BLOCK_SIZE).u32(sizes.minimum);
                (3, head.u32(sizes.preferred).u32(sizes.longest_payload))
            }
            Self::OtherInfo(kind) => (3, empty.u16(*kind)),
            Self::Context { id, name } => (4, empty.u32(*id).bytes(name.as_bytes())),
            Self::Refused { why, message } => (*why, empty.bytes(message.as_bytes())),
        };
        Message::default().u64(OPTION_REPLY_MAGIC).u32(option).u32(kind).counted(&payload.0).0
    }

    /// The type of a reply to `option`, and the length of its payload.
    pub fn decode_header(bytes: &[u8; 20], option: u32) -> Result<(u32, usize)> {
        let mut fields = Fields(bytes);
        ensure(
            fields.u64()? == OPTION_REPLY_MAGIC,
            "an option's reply has the wrong magic number",
        )?;
        ensure(fields.u32()? == option, "the server answered an option that was not sent")?;
        let (kind, len) = (fields.u32()?, fields.u32()?);
        ensure(len <= LONGEST_PAYLOAD, "an option's reply is longer than 1 MiB")?;
        Ok((kind, len as usize))
    }

    pub fn decode(kind: u32, payload: &[u8]) -> Result<Self> {
        let mut fields = Fields(payload);
        let answer = match kind {
            1 => Self::Done,
            // A description may follow.
            2 => return fields.counted_string().map(Self::Name),
            3 => match fields.u16()? {
                INFO_EXPORT => Self::Export(Export::decode(&fields.array()?)?),
                INFO_BLOCK_SIZE => Self::BlockSizes(BlockSizes::decode(&mut fields)?),
                other => return Ok(Self::OtherInfo(other)),
            },
            4 => Self::Context { id: fields.u32()?, name: fields.last_string()? },
            why if why & refusal::BIT != 0 => {
                return Ok(Self::Refused { why, message: lenient_text(payload) });
            }
            _ => return Err(Malformed("an option's reply has an unknown type")),
        };
        fields.end().map(|()| answer)
    }
}
