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

/// A number with its thousands set apart.
pub fn separated(number: u64) -> String {
    let mut digits = number.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// Such a number, and the noun that agrees with it.
pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", separated(number), if number == 1 { one } else { many })
}

/// A duration as on a clock, such as `1:05` or `2:00:09`.
pub fn clock(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        seconds => format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
    }
}

/// A number with one of rsync's units, in lower case. Without a unit it is multiplied by `bare`.
fn parse_bytes(text: &str, bare: f64) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = |prefix| b"kmgtp".iter().position(|known| *known == prefix).map(|at| at as i32 + 1);
    let factor = match *unit.as_bytes() {
        [] => bare,
        [b'b'] => 1.0,
        [prefix] | [prefix, b'i', b'b'] => 1024_f64.powi(power(prefix)?),
        [prefix, b'b'] => 1000_f64.powi(power(prefix)?),
        _ => return None,
    };
    Some(number.trim().parse::<f64>().ok()? * factor)
}

/// A size, written as for rsync: bytes, or a number with a unit, and perhaps `+1` or `-1`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let lower = text.to_ascii_lowercase();
    let offset = [("+1", 1), ("-1", -1)]
        .into_iter()
        .find_map(|(end, by)| Some((lower.strip_suffix(end)?, by)));
    let (size, offset) = offset.unwrap_or((&lower, 0));
    let size = parse_bytes(size, 1.0).filter(|size| *size >= 0.0);
    let size = size.and_then(|size| (size as u64).checked_add_signed(offset));
    size.ok_or_else(|| "a size is a number of bytes, or has a unit as in 10K or 1.5G".into())
}

/// Bytes per second, written as for rsync: KiB, or a number with a unit. Zero means no limit.
pub fn parse_rate(text: &str) -> Result<u64, String> {
    let lower = text.to_ascii_lowercase();
    match parse_bytes(lower.strip_suffix("/s").unwrap_or(&lower), 1024.0) {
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
    fn sizes_have_the_units_of_rsync() {
        let sizes = ["0", "100", "1.5mb-1", "2g+1"].map(parse_size);
        assert_eq!(sizes, [0, 100, 1_499_999, 2_147_483_649].map(Ok));
        assert!(["", "k", "-1", "0-1", "1x", "1k+2"].iter().all(|text| parse_size(text).is_err()));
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
