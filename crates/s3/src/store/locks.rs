//! Locks on single keys, which make "check, then replace" one step.

use std::collections::HashSet;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use super::key::Key;

/// Locks a mutex. One request's panic must not fail all later ones.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub struct KeyLocks {
    held: Mutex<HashSet<String>>,
    released: Condvar,
}

pub struct KeyLock<'a> {
    locks: &'a KeyLocks,
    name: String,
}

impl KeyLocks {
    pub fn lock(&self, bucket: &str, key: Key<'_>) -> KeyLock<'_> {
        let name = format!("{bucket}/{}", key.as_str());
        let free = self.released.wait_while(lock(&self.held), |held| held.contains(&name));
        free.unwrap_or_else(PoisonError::into_inner).insert(name.clone());
        KeyLock { locks: self, name }
    }

    pub fn try_lock(&self, bucket: &str, key: Key<'_>) -> Option<KeyLock<'_>> {
        let name = format!("{bucket}/{}", key.as_str());
        let is_free = lock(&self.held).insert(name.clone());
        is_free.then(|| KeyLock { locks: self, name })
    }
}

impl Drop for KeyLock<'_> {
    fn drop(&mut self) {
        lock(&self.locks.held).remove(&self.name);
        self.locks.released.notify_all();
    }
}
