//! What a job is told, whatever its operation.

use std::num::{NonZeroU64, NonZeroUsize};

use crate::cancel::Cancel;
use crate::dir::ExtraMounts;
use crate::policy::{DefaultPolicy, Event, Policy};

type Listener<'a> = &'a (dyn Fn(&Event<'_>) + Sync);

/// The values behind the methods of `Job`, which describe them.
#[derive(Clone)]
pub(crate) struct Settings<'a> {
    pub workers: Option<NonZeroUsize>,
    /// A ceiling for the controller, where each worker costs much memory.
    pub most_workers: usize,
    pub window: Option<NonZeroUsize>,
    pub bandwidth: Option<NonZeroU64>,
    pub cancel: Cancel,
    pub policy: &'a dyn Policy,
    pub listener: Option<Listener<'a>>,
    pub ordered: bool,
    /// The source fetches files ahead, in the order of its listings.
    pub source_reads_ahead: bool,
    /// An end keeps the attributes of every name that it has listed, until it leaves the directory.
    pub end_holds_entries: bool,
    pub mounts: ExtraMounts,
}

impl Default for Settings<'_> {
    fn default() -> Self {
        Self {
            workers: None,
            most_workers: usize::MAX,
            window: None,
            bandwidth: None,
            cancel: Cancel::new(),
            policy: &DefaultPolicy,
            listener: None,
            ordered: false,
            source_reads_ahead: false,
            end_holds_entries: false,
            mounts: ExtraMounts::Auto,
        }
    }
}
