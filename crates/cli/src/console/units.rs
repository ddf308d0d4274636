//! Numbers as people read them.

use std::time::Duration;

/// A size in binary units, such as `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    let mut value = bytes as f64;
    let mut units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"].into_iter().peekable();
    while value >= 1023.95 && units.len() > 1 {
        value /= 1024.0;
        units.next();
    }
    let decimals = usize::from(bytes >= 1024);
    format!("{value:.decimals$} {}", units.peek().unwrap_or(&""))
}

/// A number with its thousands set apart, and the noun that agrees with it.
pub fn count(number: u64, one: &str, many: &str) -> String {
    let mut digits = number.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    format!("{digits} {}", if number == 1 { one } else { many })
}

/// A duration as on a clock, such as `1:05` or `2:00:09`.
pub fn clock(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        seconds => format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_well_at_their_boundaries() {
        let sizes = [0, 1023, 1024, (1 << 20) - 1, u64::MAX].map(size);
        assert_eq!(sizes, ["0 B", "1023 B", "1.0 KiB", "1.0 MiB", "16.0 EiB"]);
        let counts = [1, 999, 1000, 1_234_567].map(|number| count(number, "file", "files"));
        assert_eq!(counts, ["1 file", "999 files", "1,000 files", "1,234,567 files"]);
        assert_eq!([65, 7209].map(Duration::from_secs).map(clock), ["1:05", "2:00:09"]);
    }
}
