//! MD5 and the `x-amz-checksum-*` family: computing, comparing and combining them.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use base64_simd::STANDARD as BASE64;
use bytes::Bytes;
use crc_fast::CrcAlgorithm;
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use super::error::{Code, Result};

pub fn hex(bytes: &[u8]) -> String {
    hex_simd::encode_to_string(bytes, hex_simd::AsciiCase::Lower)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Algorithm {
    Crc32,
    Crc32c,
    Crc64nvme,
    Sha1,
    Sha256,
}

impl Algorithm {
    pub const ALL: [Self; 5] =
        [Self::Crc32, Self::Crc32c, Self::Crc64nvme, Self::Sha1, Self::Sha256];

    pub fn name(self) -> &'static str {
        ["CRC32", "CRC32C", "CRC64NVME", "SHA1", "SHA256"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|algorithm| algorithm.name().eq_ignore_ascii_case(name))
    }

    /// The polynomial and its width in bytes.
    fn crc(self) -> Option<(CrcAlgorithm, usize)> {
        match self {
            Self::Crc32 => Some((CrcAlgorithm::Crc32IsoHdlc, 4)),
            Self::Crc32c => Some((CrcAlgorithm::Crc32Iscsi, 4)),
            Self::Crc64nvme => Some((CrcAlgorithm::Crc64Nvme, 8)),
            Self::Sha1 | Self::Sha256 => None,
        }
    }

    pub fn is_crc(self) -> bool {
        self.crc().is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checksum {
    pub algorithm: Algorithm,
    /// Base64, followed by `-N` if it is the checksum of N checksums.
    pub value: String,
}

impl Checksum {
    pub fn is_composite(&self) -> bool {
        self.value.contains('-')
    }

    /// The checksum of the parts' checksums.
    pub fn composite(algorithm: Algorithm, parts: &[(&Checksum, u64)]) -> Self {
        let mut hasher = Hasher::new(algorithm);
        parts.iter().for_each(|(part, _)| hasher.update(&part.bytes()));
        let value = format!("{}-{}", BASE64.encode_to_string(hasher.finish()), parts.len());
        Self { algorithm, value }
    }

    /// The CRC of the parts' bytes in a row, from their CRCs and lengths.
    pub fn combined(algorithm: Algorithm, parts: &[(&Checksum, u64)]) -> Option<Self> {
        let (crc, width) = algorithm.crc()?;
        let whole = parts.iter().fold(0, |so_far, (part, len)| {
            let next = part.bytes().iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
            crc_fast::checksum_combine(crc, so_far, next, *len)
        });
        Some(Self { algorithm, value: BASE64.encode_to_string(&whole.to_be_bytes()[8 - width..]) })
    }

    fn bytes(&self) -> Vec<u8> {
        BASE64.decode_to_vec(&self.value).unwrap_or_default()
    }
}

enum Hasher {
    Crc(Box<crc_fast::Digest>, usize),
    Sha1(sha1::Sha1),
    Sha256(sha2::Sha256),
}

impl Hasher {
    fn new(algorithm: Algorithm) -> Self {
        match (algorithm.crc(), algorithm) {
            (Some((crc, width)), _) => Self::Crc(Box::new(crc_fast::Digest::new(crc)), width),
            (None, Algorithm::Sha1) => Self::Sha1(sha1::Sha1::new()),
            (None, _) => Self::Sha256(sha2::Sha256::new()),
        }
    }

    fn update(&mut self, data: &[u8]) {
        match self {
            Self::Crc(crc, _) => crc.update(data),
            Self::Sha1(sha) => sha.update(data),
            Self::Sha256(sha) => sha.update(data),
        }
    }

    fn finish(self) -> Vec<u8> {
        match self {
            Self::Crc(crc, width) => (*crc).finalize().to_be_bytes()[8 - width..].to_vec(),
            Self::Sha1(sha) => sha.finalize().to_vec(),
            Self::Sha256(sha) => sha.finalize().to_vec(),
        }
    }
}

/// What was computed over a body.
#[derive(Clone, Debug)]
pub struct Digests {
    /// In hexadecimal, which makes it the ETag.
    pub md5: String,
    pub checksum: Option<Checksum>,
}

/// What a client says that its body adds up to.
#[derive(Clone, Debug, Default)]
pub struct Claims {
    /// In hexadecimal.
    pub md5: Option<String>,
    pub checksum: Option<Checksum>,
}

impl Digests {
    pub fn verify(&self, claims: &Claims) -> Result<()> {
        if claims.md5.as_ref().is_some_and(|md5| *md5 != self.md5) {
            return Err(Code::BadDigest.because("The Content-MD5 does not match the body."));
        }
        match &claims.checksum {
            Some(claim) if self.checksum.as_ref() != Some(claim) => Err(Code::BadDigest
                .because(format!("The {} does not match the body.", claim.algorithm.name()))),
            _ => Ok(()),
        }
    }
}

/// The ETag of an object that was joined from parts with these ETags.
pub fn multipart_etag<'a>(parts: impl ExactSizeIterator<Item = &'a str>) -> String {
    let (count, mut md5) = (parts.len(), Md5::new());
    parts.for_each(|etag| md5.update(hex_simd::decode_to_vec(etag).unwrap_or_default()));
    format!("{}-{count}", hex(&md5.finalize()))
}

pub struct Digester {
    md5: Md5,
    /// MD5 is slower than receiving and writing together, so a long body gives it a thread.
    helper: Option<(SyncSender<Bytes>, JoinHandle<Md5>)>,
    checksum: Option<(Algorithm, Hasher)>,
}

impl Digester {
    pub fn new(algorithm: Option<Algorithm>) -> Self {
        let checksum = algorithm.map(|algorithm| (algorithm, Hasher::new(algorithm)));
        Self { md5: Md5::new(), helper: None, checksum }
    }

    /// Hands MD5 to another thread from here on, if one can be had.
    pub fn hash_on_thread(&mut self) {
        /// Buffers that may wait for the helper. More smooth out stalls and cost memory.
        const BACKLOG: usize = 4;
        if self.helper.is_none() {
            let ((sender, pieces), mut md5) = (sync_channel::<Bytes>(BACKLOG), self.md5.clone());
            let thread = std::thread::Builder::new().spawn(move || {
                pieces.iter().for_each(|piece| md5.update(&piece));
                md5
            });
            self.helper = thread.ok().map(|thread| (sender, thread));
        }
    }

    /// Takes MD5 back from the helper.
    pub fn hash_inline(&mut self) {
        if let Some((sender, thread)) = self.helper.take() {
            drop(sender);
            self.md5 = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
    }

    pub fn update(&mut self, piece: &[u8]) {
        self.hash_inline();
        self.md5.update(piece);
        self.checksum.iter_mut().for_each(|(_, hasher)| hasher.update(piece));
    }

    pub fn update_shared(&mut self, piece: &Bytes) {
        let Some((sender, _)) = &self.helper else { return self.update(piece) };
        // Only a helper that has panicked refuses, and joining it passes that on.
        let _ = sender.send(piece.clone());
        self.checksum.iter_mut().for_each(|(_, hasher)| hasher.update(piece));
    }

    pub fn finish(mut self) -> Digests {
        self.hash_inline();
        let checksum = self.checksum.map(|(algorithm, hasher)| Checksum {
            algorithm,
            value: BASE64.encode_to_string(hasher.finish()),
        });
        Digests { md5: hex(&self.md5.finalize()), checksum }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checksum(algorithm: Algorithm, data: &[u8]) -> Checksum {
        let mut digester = Digester::new(Some(algorithm));
        digester.update(data);
        digester.finish().checksum.unwrap()
    }

    #[test]
    fn crcs_have_their_catalogued_check_values_and_combine() {
        let checks = ["cbf43926", "e3069283", "ae8b14860a799888"];
        for (algorithm, check) in Algorithm::ALL.into_iter().zip(checks) {
            let whole = checksum(algorithm, b"123456789");
            assert_eq!(hex(&whole.bytes()), check);
            let parts = [&b"1234"[..], b"56789", b""].map(|part| checksum(algorithm, part));
            let parts = [(&parts[0], 4), (&parts[1], 5), (&parts[2], 0)];
            assert_eq!(Checksum::combined(algorithm, &parts), Some(whole));
        }
    }

    #[test]
    fn md5_is_the_same_whoever_computes_it() {
        let mut digester = Digester::new(None);
        digester.update(b"a");
        digester.hash_on_thread();
        digester.update_shared(&Bytes::from_static(b"b"));
        digester.update(b"c");
        assert_eq!(digester.finish().md5, "900150983cd24fb0d6963f7d28e17f72");
    }
}
