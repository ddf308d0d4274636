//! Whether this host numbers the files of a device as the leader does.
//!
//! Each host has its own device numbers, and some clients make up inode numbers too. Hard links are
//! found by the leader's numbers, which a rank asks for until it can tell them by itself.

/// How many files must agree where inode numbers may be made up. Clients that count up from 1 agree
/// about one or two by chance.
const PROOFS: u32 = 8;

/// Device and inode numbers.
pub type Numbers = (u64, u64);

/// What a rank has learnt about one of its devices.
#[derive(Default)]
pub struct Device {
    /// The leader's number for it, once inode numbers have proved to be the same there.
    proven: Option<u64>,
    agreements: u32,
    has_disagreed: bool,
}

impl Device {
    /// The leader's numbers for the file with this `inode`, or `None` if it has none. `ask` has the
    /// leader look at the file. `is_certain` says that the filesystem does not make numbers up.
    pub fn translate(
        &mut self,
        (inode, is_certain): (u64, bool),
        ask: impl FnOnce() -> Option<Numbers>,
    ) -> Option<Numbers> {
        if let Some(device) = self.proven {
            return Some((device, inode));
        }
        let (device, leaders_inode) = ask()?;
        if leaders_inode != inode {
            // A number that is not made up differs only if the name now means another file.
            self.has_disagreed |= !is_certain;
            return (!is_certain).then_some((device, leaders_inode));
        }
        self.agreements = self.agreements.saturating_add(1);
        if is_certain || (self.agreements >= PROOFS && !self.has_disagreed) {
            self.proven = Some(device);
        }
        Some((device, inode))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn true_numbers_are_asked_for_until_they_have_proved_themselves() {
        for (is_certain, expected) in [(true, 1), (false, PROOFS)] {
            let (mut device, mut asked) = (Device::default(), 0);
            for inode in 0..50 {
                let ask = || {
                    asked += 1;
                    Some((7, inode))
                };
                assert_eq!(device.translate((inode, is_certain), ask), Some((7, inode)));
            }
            assert_eq!(asked, expected);
        }
    }

    #[test]
    fn made_up_numbers_that_agree_by_chance_are_never_relied_on() {
        let mut device = Device::default();
        for inode in 0..50 {
            let leaders = Some((7, if inode % 20 == 2 { inode + 100 } else { inode }));
            assert_eq!(device.translate((inode, false), || leaders), leaders);
        }
    }

    #[test]
    fn a_file_that_the_leader_does_not_find_is_kept_apart() {
        assert_eq!(Device::default().translate((1, false), || None), None);
        assert_eq!(Device::default().translate((1, true), || Some((7, 2))), None);
    }
}
