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
    pub window: Option<NonZeroUsize>,
    pub bandwidth: Option<NonZeroU64>,
    pub cancel: Cancel,
    pub policy: &'a dyn Policy,
    pub listener: Option<Listener<'a>>,
    pub ordered: bool,
    pub mounts: ExtraMounts,
}

impl Default for Settings<'_> {
    fn default() -> Self {
        Self {
            workers: None,
            window: None,
            bandwidth: None,
            cancel: Cancel::new(),
            policy: &DefaultPolicy,
            listener: None,
            ordered: false,
            mounts: ExtraMounts::Auto,
        }
    }
}
