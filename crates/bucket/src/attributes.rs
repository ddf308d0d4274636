//! Times, modes and owners in an object's metadata. They are written as rclone does, and read as
//! rclone, s3fs, and Amazon's FSx and DataSync write them.

use http::{HeaderMap, HeaderValue};
use offcopy_core::{Kind, Metadata};
use serde::{Deserialize, Serialize};

use crate::client::header;

pub(crate) const NANOS: i128 = 1_000_000_000;
/// Each of rclone's names, and FSx's for the same.
const NAMES: [[&str; 2]; 4] = [
    ["x-amz-meta-mtime", "x-amz-meta-file-mtime"],
    ["x-amz-meta-mode", "x-amz-meta-file-permissions"],
    ["x-amz-meta-uid", "x-amz-meta-file-owner"],
    ["x-amz-meta-gid", "x-amz-meta-file-group"],
];

/// What an object records besides its time, which many objects have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Shape {
    /// With the bits of the type, if they were recorded.
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    /// What a symbolic link holds, once that has been read.
    pub target: Option<Vec<u8>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Recorded {
    /// Nanoseconds since 1970.
    pub modified: Option<i128>,
    pub shape: Shape,
}

/// Seconds with an optional fraction, or a date, which rclone has also used.
fn parse_seconds(text: &str) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let Ok(seconds) = whole.parse::<i64>() else {
        return text.parse().ok().map(jiff::Timestamp::as_nanosecond);
    };
    let nanos = i128::from(format!("{fraction:0<9.9}").parse::<u32>().ok()?);
    Some(i128::from(seconds) * NANOS + if whole.starts_with('-') { -nanos } else { nanos })
}

/// FSx gives nanoseconds with a unit, and Storage Gateway milliseconds without.
fn parse_fsx_time(text: &str) -> Option<i128> {
    let (number, unit) =
        text.strip_suffix("ns").map_or((text.trim_end_matches("ms"), 1_000_000), |it| (it, 1));
    Some(i128::from(number.parse::<i64>().ok()?) * unit)
}

/// rclone writes octal and s3fs decimal. Only one reading has a type that suits the key.
fn parse_mode(text: &str, is_directory: bool) -> Option<u32> {
    let suits = |mode: &u32| match mode & !0o7777 {
        0 => true,
        libc::S_IFDIR => is_directory,
        libc::S_IFREG | libc::S_IFLNK => !is_directory,
        _ => false,
    };
    let mut readings =
        [8, 10].into_iter().filter_map(|radix| u32::from_str_radix(text, radix).ok());
    readings.find(suits)
}

impl Recorded {
    /// A value that makes no sense counts as missing.
    pub fn read(headers: &HeaderMap, is_directory: bool) -> Self {
        let [time, mode, uid, gid] = NAMES.map(|names| names.map(|name| header(headers, name)));
        // To chown, the largest number means "leave it alone".
        let id = |[own, other]: [Option<&str>; 2]| {
            own.or(other)?.parse().ok().filter(|&id| id != u32::MAX)
        };
        let mode = mode[0].or(mode[1]).and_then(|text| parse_mode(text, is_directory));
        Self {
            modified: time[0].and_then(parse_seconds).or(time[1].and_then(parse_fsx_time)),
            shape: Shape { mode, uid: id(uid), gid: id(gid), target: None },
        }
    }

    /// The attributes of `metadata` that are known.
    pub fn of(metadata: &Metadata) -> Self {
        let Metadata { kind, mode, uid, gid, modified, unknown, .. } = *metadata;
        let kind = match kind {
            Kind::Directory => libc::S_IFDIR,
            Kind::Symlink => libc::S_IFLNK,
            _ => libc::S_IFREG,
        };
        let modified = i128::from(modified.seconds) * NANOS + i128::from(modified.nanos);
        let (uid, gid) = ((!unknown.uid).then_some(uid), (!unknown.gid).then_some(gid));
        Self {
            modified: (!unknown.modified).then_some(modified),
            shape: Shape { mode: (!unknown.mode).then_some(kind | mode), uid, gid, target: None },
        }
    }

    pub fn is_link(&self) -> bool {
        self.shape.mode.is_some_and(|mode| mode & libc::S_IFMT == libc::S_IFLNK)
    }

    /// Removes every spelling of these attributes.
    pub fn erase(headers: &mut HeaderMap) {
        NAMES.as_flattened().iter().for_each(|name| _ = headers.remove(*name));
    }

    /// Sets those that it has.
    pub fn write(&self, headers: &mut HeaderMap) {
        let seconds = |time: i128| {
            format!(
                "{}{}.{:09}",
                if time < 0 { "-" } else { "" },
                time.abs() / NANOS,
                time.abs() % NANOS
            )
        };
        let Shape { mode, uid, gid, .. } = self.shape;
        let values = [
            self.modified.map(seconds),
            mode.map(|mode| format!("{mode:o}")),
            uid.map(|id| id.to_string()),
            gid.map(|id| id.to_string()),
        ];
        for ([name, other], value) in NAMES.into_iter().zip(values) {
            if let Some(value) = value {
                headers.insert(name, HeaderValue::try_from(value).expect("it is a number"));
                headers.remove(other);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spellings_of_other_tools_are_read() {
        let read = |name: &str, value: &str, is_directory| {
            let header = (format!("x-amz-meta-{name}").parse().unwrap(), value.parse().unwrap());
            Recorded::read(&HeaderMap::from_iter([header]), is_directory)
        };
        for (name, value, nanos) in [
            ("mtime", "1700000000", Some(1_700_000_000 * NANOS)),
            ("mtime", "1.5", Some(1_500_000_000)),
            ("mtime", "-0.25", Some(-250_000_000)),
            ("mtime", "1970-01-01T01:00:01.000000002+01:00", Some(NANOS + 2)),
            ("mtime", "soon", None),
            ("file-mtime", "1595002920000000001ns", Some(1_595_002_920_000_000_001)),
            ("file-mtime", "1500", Some(1_500_000_000)),
        ] {
            assert_eq!(read(name, value, false).modified, nanos, "{value}");
        }
        for (name, value, is_directory, mode) in [
            ("mode", "100640", false, Some(0o100_640)),
            ("mode", "33188", false, Some(0o100_644)),
            ("mode", "33261", false, Some(0o100_755)),
            ("mode", "41471", false, Some(0o120_777)),
            ("mode", "16877", true, Some(0o40_755)),
            ("mode", "60644", false, None),
            ("file-permissions", "0100664", false, Some(0o100_664)),
            ("file-permissions", "0755", true, Some(0o755)),
        ] {
            assert_eq!(read(name, value, is_directory).shape.mode, mode, "{value}");
        }
    }

    proptest::proptest! {
        #[test]
        fn what_is_written_is_read_back(seconds: i64, nanos in 0..NANOS, mode in 0..0o7777_u32, id in 0..u32::MAX) {
            let shape = Shape { mode: Some(libc::S_IFREG | mode), uid: Some(id), gid: None, target: None };
            let recorded = Recorded { modified: Some(i128::from(seconds) * NANOS + nanos), shape };
            let mut headers = HeaderMap::new();
            recorded.write(&mut headers);
            assert_eq!(Recorded::read(&headers, false), recorded);
        }
    }
}
