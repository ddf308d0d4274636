//! Numbers as people read them.

use std::time::Duration;

use offcopy_core::Bytes;

/// The bytes that a rate counts. Skipping takes no time, so it would only inflate the rate.
pub fn moved(bytes: &Bytes) -> u64 {
    bytes.total() - bytes.skipped
}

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

/// Bytes per second, written as for rsync: KiB, or a number with a unit. Zero means no limit.
pub fn parse_rate(text: &str) -> Result<u64, String> {
    let lower = text.to_ascii_lowercase();
    let bare = lower.strip_suffix("/s").unwrap_or(&lower);
    let (number, unit) = bare.split_at(bare.find(char::is_alphabetic).unwrap_or(bare.len()));
    let power = |prefix| b"kmgt".iter().position(|known| *known == prefix).map(|at| at as i32 + 1);
    let factor = match *unit.as_bytes() {
        [] => Some(1024.0),
        [b'b'] => Some(1.0),
        [prefix] | [prefix, b'i', b'b'] => power(prefix).map(|power| 1024_f64.powi(power)),
        [prefix, b'b'] => power(prefix).map(|power| 1000_f64.powi(power)),
        _ => None,
    };
    let rate = number.trim().parse::<f64>().ok().zip(factor).map(|(number, unit)| number * unit);
    match rate {
        Some(rate) if rate == 0.0 || rate >= 1024.0 => Ok(rate as u64),
        Some(rate) if rate > 0.0 => Err("the lowest rate is 1K".into()),
        _ => Err("a rate is a number of KiB, or has a unit as in 50M or 1.5G".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_have_the_units_of_rsync() {
        let rates = ["0", "100", "1.5m", "2MB", "1GiB/s", "4096B"].map(parse_rate);
        assert_eq!(rates, [0, 100 << 10, 3 << 19, 2_000_000, 1 << 30, 4096].map(Ok));
        for text in ["", "M", "-1", "1e9", "5Mbit", "inf", "1,5M", "10B", "5\u{b5}"] {
            assert!(parse_rate(text).is_err(), "{text}");
        }
    }

    #[test]
    fn numbers_read_well_at_their_boundaries() {
        let sizes = [0, 1023, 1024, (1 << 20) - 1, u64::MAX].map(size);
        assert_eq!(sizes, ["0 B", "1023 B", "1.0 KiB", "1.0 MiB", "16.0 EiB"]);
        let counts = [1, 999, 1000, 1_234_567].map(|number| count(number, "file", "files"));
        assert_eq!(counts, ["1 file", "999 files", "1,000 files", "1,234,567 files"]);
        assert_eq!([65, 7209].map(Duration::from_secs).map(clock), ["1:05", "2:00:09"]);
    }
}
