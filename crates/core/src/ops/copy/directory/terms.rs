//! A directory that is being copied, as another rank sees it.

use super::{Contents, Folder, InitialMode};
use crate::file::Engine;
use crate::place::{Order, Trail};
use crate::sys::{self, Errno};
use crate::wire::wire;

pub(in crate::ops) struct Terms {
    source: Trail,
    destination: Trail,
    is_fresh: bool,
    names_are_safe: bool,
    passes_on_acl: bool,
    is_private: bool,
    operand: usize,
}

wire!(struct Terms { source, destination, is_fresh, names_are_safe, passes_on_acl, is_private, operand });

impl Folder {
    pub(in crate::ops::copy) fn terms(&self) -> Terms {
        Terms {
            source: Trail::of(&self.source),
            destination: Trail::of(&self.destination),
            is_fresh: self.is_fresh(),
            names_are_safe: self.names_are_safe.get() == Some(&true),
            passes_on_acl: self.passes_on_acl,
            is_private: self.is_private,
            operand: self.operand,
        }
    }

    pub(in crate::ops::copy) fn borrow(engine: &Engine<'_>, terms: Terms) -> sys::Result<Self> {
        let source = terms.source.follow(engine)?;
        let (metadata, destination) = (sys::stat(source.fd())?, terms.destination.follow(engine)?);
        let top = destination.dir.lineage().last().and_then(|top| top.identity());
        let (top, own) = top.zip(destination.dir.identity()).ok_or(Errno::INVAL)?;
        Ok(Self {
            source: source.dir,
            destination: destination.dir,
            metadata,
            contents: Contents::LeftOut,
            order: Order::Listed,
            created: terms.is_fresh.then(InitialMode::default),
            names_are_safe: terms.names_are_safe.into(),
            // The device matters only to a job that stays on one, and then this is the one.
            top: (metadata.identity.device, top),
            operand: terms.operand,
            device: own.device,
            passes_on_acl: terms.passes_on_acl,
            is_private: terms.is_private,
        })
    }
}
