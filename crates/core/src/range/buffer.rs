//! The buffers of a job's threads, which share one budget of memory.

use std::sync::{Arc, OnceLock};

use super::BLOCK;
use crate::sys;

/// What all buffers together may take, where nothing limits the process.
const MOST_MEMORY: usize = 128 << 20;
/// The part of a cgroup's limit that they may take. The page cache needs most of the rest.
const SHARE_OF_LIMIT: u64 = 8;
/// A buffer may always have this much.
const SMALLEST: usize = 16 << 10;

/// One thread's memory for data on its way.
#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    /// Counts this buffer among those that share a budget.
    member: Option<Arc<()>>,
}

#[derive(Default)]
pub(crate) struct BufferBudget {
    /// Found on first use, because it takes several system calls.
    bytes: OnceLock<usize>,
    members: Arc<()>,
}

impl BufferBudget {
    /// `wanted` bytes of `buffer`, or as many as its equal share of the budget allows. A buffer
    /// gives back memory when it is next used after others have joined.
    pub fn take<'b>(&self, buffer: &'b mut Buffer, wanted: u64) -> &'b mut [u8] {
        let (page, mut len) = (BLOCK as usize, wanted as usize);
        let held = buffer.bytes.len().saturating_sub(page);
        let mut most = SMALLEST;
        if len.max(held) > SMALLEST {
            buffer.member.get_or_insert_with(|| Arc::clone(&self.members));
            let share = self.bytes() / (Arc::strong_count(&self.members) - 1).max(1);
            most = 1 << share.max(SMALLEST).ilog2();
            len = len.min(most);
        }
        if held < len.max(1) || held > most {
            buffer.bytes = vec![0; len.next_power_of_two() + page];
        }
        // malloc starts just past a page boundary, where some processors copy three times as slowly.
        let start = buffer.bytes.as_ptr().addr().wrapping_neg() % page;
        &mut buffer.bytes[start..][..len]
    }

    fn bytes(&self) -> usize {
        let share = |limit: u64| (limit / SHARE_OF_LIMIT).min(MOST_MEMORY as u64) as usize;
        *self.bytes.get_or_init(|| sys::memory_limit().map_or(MOST_MEMORY, share))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_shrink_to_equal_shares_and_grow_again_when_others_leave() {
        let budget = BufferBudget { bytes: (8 << 20).into(), members: Arc::default() };
        let mut buffers: Vec<_> = (0..128).map(|_| Buffer::default()).collect();
        assert_eq!(budget.take(&mut buffers[0], 1 << 20).len(), 1 << 20);
        for _ in 0..2 {
            buffers.iter_mut().for_each(|buffer| _ = budget.take(buffer, 1 << 20));
        }
        assert!(buffers.iter().all(|buffer| buffer.bytes.len() == (64 << 10) + BLOCK as usize));
        buffers.truncate(1);
        assert_eq!(budget.take(&mut buffers[0], 1 << 20).len(), 1 << 20);
    }
}
