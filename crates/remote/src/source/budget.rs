//! How much of a far source may be on its way or held here at once.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use offcopy_core::unstable::lock;

pub struct Budget {
    pub most: u64,
    used: Mutex<u64>,
    /// Waking nobody would still cost a system call.
    has_been_waited_for: AtomicBool,
    has_room: Condvar,
}

/// Some of a budget, until it is dropped.
pub struct Share {
    budget: Arc<Budget>,
    amount: u64,
}

pub struct Budgets {
    /// Ranges of files that are being read: enough for 3 Gbit/s at 80 ms, even if one comes late.
    pub ranges: Arc<Budget>,
    /// Small files that have been asked for before their turn.
    pub ahead: Arc<Budget>,
    /// Listings that have been asked for before their turn.
    pub scouted: Arc<Budget>,
    /// The entries of all the directories that are being walked. A million take 50 MiB.
    pub entries: Arc<Budget>,
    /// Indexes of old files, of up to a few MiB each.
    pub indexes: Arc<Budget>,
}

impl Budgets {
    /// Under a limit on the rate, little is asked for ahead of its turn.
    pub fn new(bandwidth: Option<u64>) -> Self {
        let budget = |most| {
            Arc::new(Budget {
                most,
                used: Mutex::new(0),
                has_been_waited_for: false.into(),
                has_room: Condvar::new(),
            })
        };
        Self {
            ranges: budget(bandwidth.map_or(u64::MAX, |rate| rate / 4).clamp(16 << 10, 64 << 20)),
            ahead: budget(if bandwidth.is_some() { 0 } else { 32 << 20 }),
            scouted: budget(8 << 20),
            entries: budget(2 << 30),
            indexes: budget(4),
        }
    }
}

impl Budget {
    /// Takes `amount` even if that is more than is left.
    pub fn overdraw(self: &Arc<Self>, amount: u64) -> Share {
        *lock(&self.used) += amount;
        Share { budget: Arc::clone(self), amount }
    }

    pub fn left(&self) -> u64 {
        self.most.saturating_sub(*lock(&self.used))
    }

    /// Waits until anything is left. The caller must hold no share, or all might wait.
    pub fn take(self: &Arc<Self>, amount: u64) -> Share {
        self.has_been_waited_for.store(true, Relaxed);
        let waited = self.has_room.wait_while(lock(&self.used), |used| *used >= self.most);
        *waited.unwrap_or_else(PoisonError::into_inner) += amount;
        Share { budget: Arc::clone(self), amount }
    }
}

impl Share {
    /// Says whether the budget had room for that much more.
    pub fn grow(&mut self, amount: u64) -> bool {
        let mut used = lock(&self.budget.used);
        (*used, self.amount) = (*used + amount, self.amount + amount);
        *used <= self.budget.most
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        *lock(&self.budget.used) -= self.amount;
        if self.budget.has_been_waited_for.load(Relaxed) {
            self.budget.has_room.notify_all();
        }
    }
}
