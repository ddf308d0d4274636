//! Comparing times when one filesystem rounds them.

use crate::metadata::{Metadata, Timestamp};

/// The steps, in nanoseconds, in which filesystems keep times: FAT's, those of old Unix
/// filesystems and SFTP, exFAT's, those of object stores and NFS servers, and NTFS's and SMB's.
const STEPS: [i128; 6] = [2_000_000_000, 1_000_000_000, 10_000_000, 1_000_000, 1000, 100];

pub(crate) fn nanos(time: Timestamp) -> i128 {
    i128::from(time.seconds) * 1_000_000_000 + i128::from(time.nanos)
}

/// The coarsest step that `time` can have been rounded to.
pub(crate) fn step_of(time: Timestamp) -> i128 {
    STEPS.into_iter().find(|step| nanos(time) % step == 0).unwrap_or(1)
}

/// The step of an entry's filesystem, guessed without writing. The change time shows it, because
/// the kernel sets that and no program can.
pub(crate) fn apparent_step(metadata: &Metadata) -> i128 {
    step_of(metadata.changed)
}

/// Whether `kept` is what a filesystem makes of `time`. Its `step` is asked for only when the
/// two are close enough for that to matter.
pub(crate) fn is_same_time(time: Timestamp, kept: Timestamp, step: impl FnOnce() -> i128) -> bool {
    let gap = (nanos(time) - nanos(kept)).abs();
    gap == 0 || gap < step_of(kept) && gap < step()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rounding_by_the_filesystems_own_step_is_tolerated() {
        let at = |seconds, nanos| Timestamp { seconds, nanos };
        let same = |time, kept, step| is_same_time(time, kept, || step);
        assert!(same(at(11, 500), at(10, 0), STEPS[0]) && same(at(-3, 7), at(-3, 0), 100));
        assert!(same(at(10, 1234), at(10, 1200), 100) && same(at(10, 1234), at(10, 1300), 100));
        assert!(!same(at(11, 0), at(10, 0), STEPS[1]) && !same(at(10, 1), at(10, 0), 1));
        assert!(!same(at(10, 1234), at(10, 1233), STEPS[0]));
    }
}
