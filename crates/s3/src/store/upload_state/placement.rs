//! Guessing where a part will lie in its object, before the client has said which parts count.
//!
//! A wrong guess costs a copy at Complete and nothing else.

/// The lengths that parts have announced, finished or not, by number.
///
/// Gateways share them in a file that has eight bytes for each part: its length plus one, in
/// little-endian order, or zero if it is not known. The file is only a hint, and is never flushed.
#[derive(Debug, Default)]
pub struct Lengths(Vec<Option<u64>>);

impl Lengths {
    pub fn note(&mut self, number: u32, len: u64) {
        let index = number as usize - 1;
        self.0.resize(self.0.len().max(index + 1), None);
        self.0[index] = Some(len);
    }

    /// The bytes that announce a length in the file, and their offset there.
    pub fn encode(number: u32, len: u64) -> ([u8; 8], u64) {
        ((len + 1).to_le_bytes(), u64::from(number - 1) * 8)
    }

    /// Notes what the file says.
    pub fn merge(&mut self, file: &[u8]) {
        /// No real length is as large, and no sum of smaller ones overflows.
        const DAMAGED: u64 = 1 << 40;
        for (number, bytes) in (1..).zip(file.as_chunks().0) {
            if let stored @ 1..DAMAGED = u64::from_le_bytes(*bytes) {
                self.note(number, stored - 1);
            }
        }
    }

    /// The offset of a part whose length has been noted, or `None` without enough evidence.
    pub fn offset(&self, number: u32) -> Option<u64> {
        let before = &self.0[..number as usize - 1];
        let sum: Option<u64> = before.iter().copied().sum();
        sum.or_else(|| Some(self.usual()? * before.len() as u64))
    }

    /// The length that all parts have, if two at least do. The highest may be a short last one.
    fn usual(&self) -> Option<u64> {
        let (highest, others) = self.0.split_last()?;
        let mut others = others.iter().flatten();
        let usual = *others.next()?;
        let is_confirmed = *highest == Some(usual) || others.clone().next().is_some();
        (is_confirmed && others.all(|len| *len == usual)).then_some(usual)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offset(known: &[(u32, u64)], number: u32) -> Option<u64> {
        let mut lengths = Lengths::default();
        known.iter().for_each(|&(number, len)| lengths.note(number, len));
        lengths.offset(number)
    }

    #[test]
    fn known_lengths_add_up_however_uneven() {
        assert_eq!(offset(&[(1, 7)], 1), Some(0));
        assert_eq!(offset(&[(3, 1), (1, 7), (2, 11)], 3), Some(18));
    }

    #[test]
    fn two_equal_parts_stand_for_the_missing_ones() {
        assert_eq!(offset(&[(4, 8), (6, 8)], 4), Some(24));
        assert_eq!(offset(&[(4, 8), (6, 8), (9, 3)], 9), Some(64));
    }

    #[test]
    fn one_part_or_unequal_ones_are_no_evidence() {
        assert_eq!(offset(&[(4, 8)], 4), None);
        assert_eq!(offset(&[(2, 8), (3, 9)], 3), None);
        assert_eq!(offset(&[(2, 8), (3, 9), (4, 8)], 4), None);
    }
}
