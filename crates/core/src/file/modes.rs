//! The mode that an entry is created with: never wider than the one it will end with, and with
//! what its owner needs to finish it.

use serde::{Deserialize, Serialize};

use super::{Keep, Preserve};
use crate::metadata::Metadata;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct InitialMode {
    pub mode: u32,
    /// Permissions that it has only so that it can be filled.
    pub temporary: u32,
    /// Permissions that it gets later, less the umask, because for now they would admit the wrong
    /// people.
    pub withheld: u32,
    /// Permissions that it has before its owner and ACL, because nobody else can reach it yet.
    pub early: u32,
}

impl InitialMode {
    /// With `default_modes`, a mode that is not preserved starts from 666 or 777. `needed` are the
    /// owner's rights that filling it takes.
    pub fn new(source: &Metadata, preserve: Preserve, default_modes: bool, needed: u32) -> Self {
        let plain = match (default_modes && preserve.mode == Keep::No, source.is_dir()) {
            (true, true) => 0o777,
            (true, false) => 0o666,
            (false, true) => source.mode & 0o1777,
            (false, false) => source.mode & 0o777,
        };
        let own = Self { mode: plain | needed, temporary: needed & !plain, withheld: 0, early: 0 };
        // Until it has the source's group and ACL, its group and other bits would admit the wrong
        // users.
        let is_private = preserve.owner != Keep::No || preserve.mode != Keep::No;
        own.withholding(if is_private { 0o077 } else { 0 })
    }

    pub fn withholding(self, bits: u32) -> Self {
        Self { mode: self.mode & !bits, withheld: self.withheld | self.mode & bits, ..self }
    }

    /// Withholds nothing, which saves most files a `chmod`.
    pub fn withholding_nothing(self) -> Self {
        Self { mode: self.mode | self.withheld, withheld: 0, early: self.withheld, ..self }
    }
}
