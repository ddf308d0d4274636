//! The seam through which tests fail, shorten or race system calls.
//!
//! A hook belongs to the thread that installs it and to the threads that the engine starts from
//! there, so tests in one process do not disturb each other.

use std::cell::RefCell;
use std::ffi::CStr;
use std::sync::Arc;

use super::{Call, Errno, Result};

/// What a hook does to the call that it is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The call runs as it is.
    None,
    /// The call fails with this errno and has no effect.
    Fail(Errno),
    /// The call moves at most this many bytes, or lists at most this many names.
    Short(usize),
}

/// What befalls a job at one of its steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// That step alone meets this fault.
    Once(Fault),
    /// No call has any effect from here on, which is what the storage sees of `kill -9`.
    Death,
}

/// What is tried at every step of a job.
pub const MISHAPS: [Mishap; 5] = [
    Mishap::Once(Fault::Fail(Errno::IO)),
    Mishap::Once(Fault::Fail(Errno::NOSPC)),
    Mishap::Once(Fault::Fail(Errno::INTR)),
    Mishap::Once(Fault::Short(1)),
    Mishap::Death,
];

/// A call that is about to be made.
#[derive(Clone, Copy, Debug)]
pub struct Attempt<'a> {
    /// Which call it is.
    pub call: Call,
    /// The name that it acts on; empty for a call on a descriptor.
    pub name: &'a CStr,
    /// The bytes that it asks for, if it moves data.
    pub len: usize,
}

pub(super) type Hook = Arc<dyn Fn(Attempt<'_>) -> Fault + Send + Sync>;

thread_local! {
    static HOOK: RefCell<Option<Hook>> = const { RefCell::new(None) };
}

/// Runs `body` with `hook` consulted before each system call.
pub fn inject<T>(
    hook: impl Fn(Attempt<'_>) -> Fault + Send + Sync + 'static,
    body: impl FnOnce() -> T,
) -> T {
    let outer = HOOK.replace(Some(Arc::new(hook)));
    let result = body();
    HOOK.set(outer);
    result
}

pub(super) fn current() -> Option<Hook> {
    HOOK.with_borrow(Clone::clone)
}

pub(super) fn adopt(hook: Option<Hook>) {
    HOOK.set(hook);
}

pub(super) fn intercept(call: Call, name: &CStr, len: usize) -> Result<usize> {
    match current().map_or(Fault::None, |hook| hook(Attempt { call, name, len })) {
        Fault::None => Ok(len),
        Fault::Fail(errno) => Err(errno),
        Fault::Short(most) => Ok(len.min(most)),
    }
}
