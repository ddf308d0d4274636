//! A limit on the threads that do one thing at once.

use std::sync::{Condvar, Mutex, PoisonError};

use offcopy_core::unstable::lock;

pub(crate) struct Semaphore {
    free: Mutex<usize>,
    is_free: Condvar,
}

/// It is given back when it is dropped.
pub(crate) struct Permit<'a>(&'a Semaphore);

impl Semaphore {
    pub fn new(count: usize) -> Self {
        Self { free: Mutex::new(count), is_free: Condvar::new() }
    }

    pub fn acquire(&self) -> Permit<'_> {
        let waited = self.is_free.wait_while(lock(&self.free), |free| *free == 0);
        *waited.unwrap_or_else(PoisonError::into_inner) -= 1;
        Permit(self)
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        *lock(&self.0.free) += 1;
        self.0.is_free.notify_one();
    }
}
