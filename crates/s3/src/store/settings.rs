//! How a store is set up.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Settings {
    pub durable: bool,
    pub read_only: bool,
    /// Exact modes for what is created. Without them the umask decides.
    pub file_mode: Option<u32>,
    pub directory_mode: Option<u32>,
    /// The least size of every part but the last.
    pub smallest_part: u64,
    /// How long a part waits to learn the lengths of the parts before it.
    pub placement_wait: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            durable: true,
            read_only: false,
            file_mode: None,
            directory_mode: None,
            smallest_part: 5 << 20,
            placement_wait: Duration::from_secs(2),
        }
    }
}
