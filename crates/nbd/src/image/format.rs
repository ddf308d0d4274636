//! The formats of images. A format is only ever named by the user: a guest can write any header
//! into its raw disk, and a header can name the host's files.

use std::path::Path;

/// The format of an image, by qemu's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format(&'static str);

impl Format {
    /// The bytes as they are.
    pub const RAW: Self = Self("raw");
    /// qemu's own format.
    pub const QCOW2: Self = Self("qcow2");
    pub(super) const QCOW: Self = Self("qcow");
    pub(super) const VMDK: Self = Self("vmdk");
    pub(super) const VHDX: Self = Self("vhdx");
    pub(super) const VPC: Self = Self("vpc");

    /// The name of every format.
    pub const NAMES: &[&str] =
        &["raw", "qcow2", "vmdk", "vhdx", "vpc", "vdi", "qed", "qcow", "parallels"];

    /// The format that has this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES.iter().copied().find(|known| *known == name).map(Self)
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        self.0
    }

    /// The format that a file's suffix promises. `.img` is used for all of them, and promises none.
    pub(super) fn promised_by(path: &Path) -> Option<Self> {
        match &*path.extension()?.to_str()?.to_ascii_lowercase() {
            "vhd" => Some(Self::VPC),
            "hds" => Self::named("parallels"),
            suffix => Self::named(suffix),
        }
    }

    /// Whether a suffix that promises this format suits `actual`. Many a `.qcow` holds a qcow2.
    pub(super) fn suits(self, actual: Self) -> bool {
        self == actual || (self, actual) == (Self::QCOW, Self::QCOW2)
    }

    /// The format that an image with these first bytes claims. It is only ever a reason to refuse.
    pub(super) fn suggested_by(head: &[u8]) -> Option<Self> {
        const SIGNATURES: [(usize, &[u8], &str); 11] = [
            (0, b"QFI\xfb\0\0\0\x01", "qcow"),
            (0, b"QFI\xfb", "qcow2"),
            (0, b"KDMV", "vmdk"),
            (0, b"COWD", "vmdk"),
            (0, b"# Disk DescriptorFile", "vmdk"),
            (0, b"vhdxfile", "vhdx"),
            (0, b"conectix", "vpc"),
            (0, b"QED\0", "qed"),
            (0, b"WithoutFreeSpace", "parallels"),
            (0, b"WithouFreSpacExt", "parallels"),
            (64, b"\x7f\x10\xda\xbe", "vdi"),
        ];
        let shows = |at: usize, sign| head.get(at..).is_some_and(|rest| rest.starts_with(sign));
        SIGNATURES.into_iter().find(|(at, sign, _)| shows(*at, *sign)).map(|(.., name)| Self(name))
    }
}
