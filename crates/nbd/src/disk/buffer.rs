//! Memory to read a file into.

/// A buffer that starts on a page. The allocator puts large blocks 16 bytes into one, and on AMD's
/// Zen the kernel takes three times as long to copy from the page cache to such an address.
#[derive(Default)]
pub struct Buffer(Vec<u8>);

impl Buffer {
    const PAGE: usize = 4096;

    /// The first `len` bytes. They keep their contents unless the buffer has to grow.
    pub fn first(&mut self, len: usize) -> &mut [u8] {
        if self.0.len() < len + Self::PAGE {
            self.0 = vec![0; len.next_power_of_two() + Self::PAGE];
        }
        let start = self.0.as_ptr().addr().wrapping_neg() % Self::PAGE;
        &mut self.0[start..start + len]
    }
}
