//! The checksums that S3 knows, and checking an object against the one that its server gives.

use base64_simd::STANDARD as BASE64;
use crc_fast::CrcAlgorithm;
use http::HeaderMap;
use sha2::digest::{Digest, DynDigest};

use crate::client::header;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Algorithm {
    Crc64Nvme,
    Crc32c,
    Crc32,
    Sha256,
    Sha1,
    Md5,
}

pub(crate) const CRC_HEADER: &str = "x-amz-checksum-crc64nvme";

/// The quickest first.
const HEADERS: [(&str, Algorithm); 5] = [
    (CRC_HEADER, Algorithm::Crc64Nvme),
    ("x-amz-checksum-crc32c", Algorithm::Crc32c),
    ("x-amz-checksum-crc32", Algorithm::Crc32),
    ("x-amz-checksum-sha256", Algorithm::Sha256),
    ("x-amz-checksum-sha1", Algorithm::Sha1),
];

/// A checksum's bytes, in the order in which S3 encodes them.
pub(crate) type Sum = Vec<u8>;

pub(crate) fn base64(bytes: &[u8]) -> String {
    BASE64.encode_to_string(bytes)
}

pub(crate) enum Hasher {
    /// With its width in bytes.
    Crc(Box<crc_fast::Digest>, usize),
    Other(Box<dyn DynDigest + Send>),
}

impl Hasher {
    pub fn update(&mut self, data: &[u8]) {
        match self {
            Self::Crc(digest, _) => crc_fast::Digest::update(digest, data),
            Self::Other(digest) => digest.update(data),
        }
    }

    /// The sum so far. The hasher starts again.
    pub fn take(&mut self) -> Sum {
        match self {
            Self::Crc(digest, width) => {
                crc_fast::Digest::finalize_reset(digest).to_be_bytes()[8 - *width..].into()
            }
            Self::Other(digest) => digest.finalize_reset().into(),
        }
    }
}

impl Algorithm {
    fn crc(self) -> Option<(CrcAlgorithm, usize)> {
        match self {
            Self::Crc64Nvme => Some((CrcAlgorithm::Crc64Nvme, 8)),
            Self::Crc32c => Some((CrcAlgorithm::Crc32Iscsi, 4)),
            Self::Crc32 => Some((CrcAlgorithm::Crc32IsoHdlc, 4)),
            _ => None,
        }
    }

    pub fn hasher(self) -> Hasher {
        match (self.crc(), self) {
            (Some((crc, width)), _) => Hasher::Crc(crc_fast::Digest::new(crc).into(), width),
            (_, Self::Sha256) => Hasher::Other(Box::new(sha2::Sha256::new())),
            (_, Self::Sha1) => Hasher::Other(Box::new(sha1::Sha1::new())),
            _ => Hasher::Other(Box::new(md5::Md5::new())),
        }
    }

    /// The CRC of pieces that follow each other, from the CRC and the length of each.
    pub fn join<'a>(self, pieces: impl Iterator<Item = (&'a Sum, u64)>) -> Option<Sum> {
        let (crc, width) = self.crc()?;
        let value = |sum: &Sum| sum.iter().fold(0, |value, &byte| value << 8 | u64::from(byte));
        let whole = pieces
            .fold(0, |whole, (sum, len)| crc_fast::checksum_combine(crc, whole, value(sum), len));
        Some(whole.to_be_bytes()[8 - width..].into())
    }
}

/// What an object's bytes should come to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Expected {
    pub algorithm: Algorithm,
    pub sum: Sum,
    /// If set, it is the sum of the sums of parts of this size.
    pub part_size: Option<u64>,
    /// Whether a mismatch proves damage. An ETag may be no MD5, and parts may differ in size.
    pub is_certain: bool,
}

/// Splits `SUM-N` into the sum and the number of parts.
fn with_parts(text: &str) -> (&str, Option<u64>) {
    let split =
        text.rsplit_once('-').and_then(|(sum, count)| Some((sum, Some(count.parse().ok()?))));
    split.unwrap_or((text, None))
}

impl Expected {
    /// The best checksum in the headers of an object of this size. `first_part` finds the size of
    /// its first part.
    pub fn of(
        headers: &HeaderMap,
        size: u64,
        first_part: impl FnOnce() -> Option<u64>,
    ) -> Option<Self> {
        let (etag, etag_parts) =
            with_parts(header(headers, "etag").unwrap_or_default().trim_matches('"'));
        let kind = header(headers, "x-amz-checksum-type");
        let stored = HEADERS.iter().find_map(|&(name, algorithm)| {
            let (sum, parts) = with_parts(header(headers, name)?);
            let is_whole = etag_parts.is_none()
                || kind == Some("FULL_OBJECT")
                || algorithm == Algorithm::Crc64Nvme;
            let parts = parts.or(etag_parts.filter(|_| kind == Some("COMPOSITE")));
            Some((algorithm, BASE64.decode_to_vec(sum).ok()?, parts, is_whole && parts.is_none()))
        });
        // With a key of KMS or of the customer, the ETag is that of the encrypted bytes.
        let is_opaque = header(headers, "x-amz-server-side-encryption")
            .is_some_and(|it| it != "AES256")
            || headers.contains_key("x-amz-server-side-encryption-customer-algorithm");
        let md5 = |sum: Option<Sum>, parts| {
            Some((Algorithm::Md5, sum.filter(|it| it.len() == 16)?, parts, false))
        };
        let of_etag = md5(hex::decode(etag).ok().filter(|_| !is_opaque), etag_parts);
        let of_rclone = md5(
            header(headers, "x-amz-meta-md5chksum").and_then(|it| BASE64.decode_to_vec(it).ok()),
            None,
        );
        let first_part = std::cell::LazyCell::new(first_part);
        [stored, of_etag, of_rclone].into_iter().flatten().find_map(
            |(algorithm, sum, parts, is_certain)| {
                let part_size =
                    match parts {
                        None => None,
                        Some(1) => Some(size.max(1)),
                        Some(count) => Some(first_part.filter(|&it| {
                            it > 0 && size.div_ceil(it) == count && count <= 10_000
                        })?),
                    };
                Some(Self { algorithm, sum, part_size, is_certain })
            },
        )
    }

    /// Whether the sum of the object follows from those of ranges of it.
    pub fn adds_up(&self) -> bool {
        self.part_size.is_some() || self.algorithm.crc().is_some()
    }

    /// The sum of the object from those of its parts or, if it [adds up](Self::adds_up), of any ranges.
    pub fn total(&self, ranges: &[(Sum, u64)]) -> Option<Sum> {
        match (self.part_size, ranges) {
            (Some(_), _) => {
                let mut hasher = self.algorithm.hasher();
                ranges.iter().for_each(|(sum, _)| hasher.update(sum));
                Some(hasher.take())
            }
            (None, [(sum, _)]) => Some(sum.clone()),
            (None, _) => self.algorithm.join(ranges.iter().map(|(sum, len)| (sum, *len))),
        }
    }

    pub fn in_order(&self) -> InOrder {
        InOrder {
            hasher: self.algorithm.hasher(),
            parts: Vec::new(),
            len: 0,
            expected: self.clone(),
        }
    }
}

/// Works out an object's sum from its bytes, as they come.
pub(crate) struct InOrder {
    expected: Expected,
    hasher: Hasher,
    parts: Vec<(Sum, u64)>,
    /// Of the current part.
    len: u64,
}

impl InOrder {
    pub fn update(&mut self, mut data: &[u8]) {
        let part_size = self.expected.part_size.unwrap_or(u64::MAX);
        while !data.is_empty() {
            if self.len == part_size {
                self.parts.push((self.hasher.take(), std::mem::take(&mut self.len)));
            }
            let now;
            (now, data) = data.split_at((part_size - self.len).min(data.len() as u64) as usize);
            self.hasher.update(now);
            self.len += now.len() as u64;
        }
    }

    pub fn finish(mut self) -> Sum {
        self.parts.push((self.hasher.take(), self.len));
        self.expected.total(&self.parts).expect("a whole object or its parts always add up")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(headers: &[(&'static str, &str)], first_part: Option<u64>) -> Option<(bool, bool)> {
        let headers =
            headers.iter().map(|&(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let expected = Expected::of(&headers.collect(), 9, || first_part)?;
        let mut sum = expected.in_order();
        b"123456789".chunks(2).for_each(|piece| sum.update(piece));
        Some((sum.finish() == expected.sum, expected.is_certain))
    }

    /// The CRCs are the check values of their specifications.
    #[test]
    fn each_kind_of_checksum_is_recognised_and_worked_out() {
        for (name, sum) in [
            (CRC_HEADER, "rosUhgp5mIg="),
            ("x-amz-checksum-crc32c", "4waSgw=="),
            ("x-amz-checksum-crc32", "y/Q5Jg=="),
            ("x-amz-checksum-sha1", "98O8HYCOBHMq32eZZczDTKeuNEE="),
        ] {
            assert_eq!(matches(&[(name, sum)], None), Some((true, true)), "{name}");
        }
        let md5 = ("etag", "\"25f9e794323b453885f5181f1b624d0b\"");
        assert_eq!(matches(&[md5], None), Some((true, false)));
        assert_eq!(matches(&[md5, ("x-amz-server-side-encryption", "aws:kms")], None), None);
        let parts = ("etag", "\"393e928fcf5925fcbd3a06aaf20b2d38-3\"");
        assert_eq!(matches(&[parts], Some(4)), Some((true, false)));
        assert_eq!(matches(&[parts], Some(9)), None);
    }

    proptest::proptest! {
        #[test]
        fn the_crcs_of_ranges_add_up(data: Vec<u8>, len in 1..40_usize) {
            for algorithm in [Algorithm::Crc64Nvme, Algorithm::Crc32c, Algorithm::Crc32] {
                let sum = |data: &[u8]| {
                    let mut hasher = algorithm.hasher();
                    hasher.update(data);
                    (hasher.take(), data.len() as u64)
                };
                let ranges: Vec<_> = data.chunks(len).map(sum).collect();
                assert_eq!(algorithm.join(ranges.iter().map(|it| (&it.0, it.1))), Some(sum(&data).0));
            }
        }
    }
}
