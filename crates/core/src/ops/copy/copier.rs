//! What a copy knows: about the job, about each directory, and about the entry at hand.

use std::sync::Arc;

use super::{CopyOptions, Method};
use crate::coordinator::Coordinator;
use crate::dir::{Cursor, Dir, LocalEntry};
use crate::engine::Engine;
use crate::error::{Error, IntoCause, Operation};
use crate::file::{OutputDir, Target, Writer};
use crate::metadata::{Identity, Metadata};
use crate::ops::operands::Operand;
use crate::policy::Policy;
use crate::sys::Errno;

/// Watches a copy for an operation that builds on it.
pub(in crate::ops) trait Observer: Sync {
    /// A source is about to be read.
    fn reading(&self, metadata: &Metadata);
    /// A source in this state has been copied; a directory, as yet without its contents.
    fn copied(&self, source: LocalEntry<'_>, metadata: &Metadata);
    /// An operand has been copied whole.
    fn completed(&self, operand: usize);
}

pub(in crate::ops) struct Copier<'a> {
    pub(super) engine: &'a Engine<'a>,
    pub(super) coordinator: &'a Coordinator<'a>,
    pub(super) options: &'a CopyOptions,
    pub(super) operands: &'a [Operand],
    pub(super) writer: Writer<'a>,
    pub policy: &'a dyn Policy,
    pub observer: Option<&'a dyn Observer>,
}

impl<'a> Copier<'a> {
    pub fn new(
        coordinator: &'a Coordinator<'a>,
        options: &'a CopyOptions,
        operands: &'a [Operand],
    ) -> Self {
        let engine = coordinator.engine;
        let writer = Writer {
            helpers: coordinator.helpers(),
            attributes_only: options.method == Method::AttributesOnly,
            default_modes: options.default_modes,
            creates_through_links: options.create_through_links,
            verify: options.verify,
            durable: options.durable,
            ..Writer::new(engine, options.data)
        };
        let policy = engine.run.settings.policy;
        Self { engine, coordinator, options, operands, writer, policy, observer: None }
    }

    pub(super) fn reading(&self, metadata: &Metadata) {
        self.observer.inspect(|observer| observer.reading(metadata));
    }

    pub(super) fn copied(&self, item: Item<'_>, metadata: &Metadata) {
        self.engine.run.tally.files.add((!metadata.is_dir()).into());
        self.observer.inspect(|observer| observer.copied(item.source, metadata));
    }
}

/// A directory that is being copied.
pub(in crate::ops) struct Directory {
    pub(super) source: Arc<Dir>,
    pub(super) metadata: Metadata,
    pub(super) contents: Names,
    pub(super) destination: OutputDir,
    /// The device of the operand's source, and the identity of its destination.
    pub(super) top: (u64, Identity),
    pub(super) operand: usize,
}

/// Whether a source directory's names are to be listed, and can be.
pub(super) enum Names {
    Listable(Cursor),
    Unreadable(Errno),
    LeftOut,
}

/// One entry to copy.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub source: LocalEntry<'a>,
    pub destination: LocalEntry<'a>,
    /// The directory that it is in, unless it is an operand.
    pub parent: Option<&'a Directory>,
    pub operand: usize,
    /// Whether the source is followed if it is a link.
    pub follow: bool,
}

impl<'a> Item<'a> {
    pub fn target(&self) -> Target<'a> {
        Target { entry: self.destination, dir: self.parent.map(|parent| &parent.destination) }
    }

    /// Whether its directory is one that the job has made.
    pub fn is_in_new_directory(&self) -> bool {
        self.parent.is_some_and(|parent| parent.destination.is_new())
    }

    pub fn error(&self, operation: Operation, cause: impl IntoCause) -> Error {
        self.source.error_to(self.destination, operation, cause)
    }
}
