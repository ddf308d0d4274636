//! The formats of images. A format is only ever named by the user: a guest can write any header
//! into its raw disk, and a header can name the host's files.

/// The format of an image, by qemu's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format(&'static str);

impl Format {
    /// The bytes as they are.
    pub const RAW: Self = Self("raw");
    /// qemu's own format.
    pub const QCOW2: Self = Self("qcow2");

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

    /// The format that an image with these first bytes claims. It is only a reason to ask.
    pub(super) fn suggested_by(head: &[u8]) -> Option<Self> {
        const SIGNS: [(usize, &[u8], &str); 11] = [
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
        SIGNS.into_iter().find(|(at, sign, _)| shows(*at, *sign)).map(|(.., name)| Self(name))
    }
}
