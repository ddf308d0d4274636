//! Memory to read a file into.

use rustix::io::Errno;

use crate::fault::Result;

/// A buffer that starts on a page. The allocator puts large blocks 16 bytes into one, and on AMD's
/// Zen the kernel takes three times as long to copy from the page cache to such an address.
#[derive(Default)]
pub struct Buffer(Vec<u8>);

impl Buffer {
    const PAGE: usize = 4096;

    /// The first `len` bytes. They keep their contents unless the buffer has to grow.
    pub fn first(&mut self, len: usize) -> Result<&mut [u8]> {
        if self.0.len() < len + Self::PAGE {
            let room = len.next_power_of_two() + Self::PAGE;
            self.0 = Vec::new();
            self.0.try_reserve_exact(room).map_err(|_| Errno::NOMEM)?;
            self.0.resize(room, 0);
        }
        let start = self.0.as_ptr().addr().wrapping_neg() % Self::PAGE;
        Ok(&mut self.0[start..start + len])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lack_of_memory_is_an_error() {
        assert!(Buffer::default().first(usize::MAX / 2).unwrap_err().is(Errno::NOMEM));
    }
}
