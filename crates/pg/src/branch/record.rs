//! `offcopy-branch.json`: the proof that offcopy made a folder, and what it needs to remake it.

use std::fs;
use std::num::NonZeroU16;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use offcopy_core::Reflink;
use serde_json::{Value, json};

use super::BranchOptions;
use crate::client::Connection;
use crate::error::{At, Result, bail};
use crate::files;

pub(super) const NAME: &str = "offcopy-branch.json";
const FORMAT: u64 = 1;

#[derive(Clone, Debug)]
pub(super) struct Record {
    /// Random, in hexadecimal. It marks what the branch owns outside its folder.
    pub id: String,
    pub source: PathBuf,
    pub options: BranchOptions,
    pub contents: Contents,
}

/// What the last copy of the source turned out to be.
#[derive(Clone, Debug, Default)]
pub(super) struct Contents {
    /// Seconds since the epoch.
    pub taken_at: u64,
    pub version: u32,
    pub position: String,
    pub bindir: PathBuf,
    pub user: String,
    pub database: String,
}

pub(super) fn random_id() -> Result<String> {
    let (path, mut bytes) = (Path::new("/dev/urandom"), [0; 8]);
    let read = |mut file| std::io::Read::read_exact(&mut file, &mut bytes);
    fs::File::open(path).and_then(read).at("read", path)?;
    Ok(format!("{:016x}", u64::from_ne_bytes(bytes)))
}

/// What a folder keeps when it is renamed, and a copy of it lacks: its inode and time of birth.
fn identity(folder: &Path) -> Result<(u64, Option<u64>)> {
    let metadata = fs::metadata(folder).at("stat", folder)?;
    let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok((metadata.ino(), born.map(|born| born.as_micros() as u64)))
}

impl Record {
    pub fn write(&self, folder: &Path) -> Result<()> {
        let Self { id, source, options, contents } = self;
        let (inode, born) = identity(folder)?;
        let folders = options.tablespace_dirs.iter().map(|folder| files::as_text(folder));
        let record = json!({
            "format": FORMAT,
            "id": id,
            "inode": inode,
            "born": born,
            "source": files::as_text(source)?,
            "options": {
                "connection": options.connection.to_string(),
                "port": options.port,
                "start": !options.stays_stopped,
                "bindir": options.bindir.as_deref().map(files::as_text).transpose()?,
                "reflink": match options.reflink {
                    Reflink::Always => "always",
                    Reflink::Never => "never",
                    _ => "auto",
                },
                "preload": options.preload,
                "settings": options.settings,
                "tablespace_dirs": folders.collect::<Result<Vec<_>>>()?,
            },
            "taken_at": contents.taken_at,
            "version": contents.version,
            "lsn": contents.position,
            "bindir": files::as_text(&contents.bindir)?,
            "user": contents.user,
            "database": contents.database,
        });
        files::replace(&folder.join(NAME), &format!("{record:#}\n"))
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(NAME);
        let Some(text) = files::read_text(&path)? else {
            bail!(NotABranch, "{folder:?} is not a branch that offcopy made");
        };
        let value: Value = serde_json::from_str(&text).unwrap_or_default();
        if let Some(format) = value["format"].as_u64().filter(|format| *format > FORMAT) {
            bail!(Unsupported, "{path:?} has format {format}, which takes a newer offcopy");
        }
        let Some(record) = Self::parse(&value) else { bail!(NotABranch, "{path:?} is damaged") };
        // A copy's tablespace links and id would lead to the original's files.
        let (inode, born) = identity(folder)?;
        let is_younger = born.zip(value["born"].as_u64()).is_some_and(|(now, then)| now != then);
        if value["inode"] != inode || is_younger {
            bail!(NotABranch, "{folder:?} is a copy of a branch, and not one that offcopy made");
        }
        Ok(record)
    }

    fn parse(record: &Value) -> Option<Self> {
        let text = |value: &Value| value.as_str().map(String::from);
        let path = |value: &Value| value.as_str().map(PathBuf::from);
        let is_id = |id: &String| id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let options = &record["options"];
        let settings = options["settings"].as_object()?.iter();
        let folders = options["tablespace_dirs"].as_array()?.iter();
        (record["format"] == FORMAT).then_some(Self {
            id: text(&record["id"]).filter(is_id)?,
            source: path(&record["source"])?,
            options: BranchOptions {
                connection: Connection::parse(options["connection"].as_str()?).ok()?,
                port: options["port"].as_u64().and_then(|n| NonZeroU16::new(n.try_into().ok()?)),
                stays_stopped: !options["start"].as_bool()?,
                bindir: path(&options["bindir"]),
                reflink: match options["reflink"].as_str()? {
                    "always" => Reflink::Always,
                    "never" => Reflink::Never,
                    _ => Reflink::Auto,
                },
                preload: options["preload"].as_bool()?,
                settings: settings
                    .map(|(k, v)| Some((k.clone(), text(v)?)))
                    .collect::<Option<_>>()?,
                tablespace_dirs: folders.map(path).collect::<Option<_>>()?,
            },
            contents: Contents {
                // Bounded so that adding it to a time cannot overflow.
                taken_at: record["taken_at"].as_u64().filter(|seconds| *seconds < 1 << 40)?,
                version: record["version"].as_u64()?.try_into().ok()?,
                position: text(&record["lsn"])?,
                bindir: path(&record["bindir"])?,
                user: text(&record["user"])?,
                database: text(&record["database"])?,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    #[test]
    fn format_1_keeps_opening() {
        let stored = json!({
            "format": 1, "id": "0123456789abcdef", "inode": 5, "born": null, "source": "/s",
            "options": {
                "connection": "user=ann", "port": 7, "start": false, "bindir": "/b",
                "reflink": "always", "preload": true, "settings": {"a.b": "c"},
                "tablespace_dirs": ["/t"],
            },
            "taken_at": 1_798_000_000, "version": 18, "lsn": "0/3000028", "bindir": "/used",
            "user": "ann", "database": "shop",
        });
        let Record { id, source, options, contents } = Record::parse(&stored).unwrap();
        assert_eq!((id.as_str(), source), ("0123456789abcdef", "/s".into()));
        let wanted = BranchOptions::new().connection(Connection::parse("user=ann").unwrap());
        let wanted = wanted.port(NonZeroU16::new(7)).reflink(Reflink::Always);
        let wanted = wanted.tablespace_directory("/t").set("a.b", "c").unwrap();
        let bindir = Some("/b".into());
        let wanted = BranchOptions { stays_stopped: true, preload: true, bindir, ..wanted };
        assert_eq!(format!("{options:?}"), format!("{wanted:?}"));
        let Contents { taken_at, version, position, bindir, user, database } = contents;
        assert_eq!((taken_at, version, bindir), (1_798_000_000, 18, "/used".into()));
        assert_eq!([position, user, database], ["0/3000028", "ann", "shop"]);
    }

    #[test]
    fn keeps_everything_but_the_password_and_holds_only_for_its_own_folder() {
        let scratch = tempfile::tempdir().unwrap();
        let [first, moved, copy] = ["first", "moved", "copy"].map(|name| scratch.path().join(name));
        let connection = Connection::parse("user=ann password=secret").unwrap();
        let options = BranchOptions::new().connection(connection).port(NonZeroU16::new(7));
        let options = options.reflink(Reflink::Always).tablespace_directory("/t");
        let options = options.set("a.b", "'\n").unwrap();
        let (id, contents) = (random_id().unwrap(), Contents::default());
        let record = Record { id, source: "/s".into(), options, contents };
        fs::create_dir(&first).unwrap();
        record.write(&first).unwrap();

        fs::rename(&first, &moved).unwrap();
        assert_eq!(format!("{:?}", Record::read(&moved).unwrap()), format!("{record:?}"));
        let text = fs::read_to_string(moved.join(NAME)).unwrap();
        assert!(!text.contains("secret"));

        fs::create_dir(&copy).unwrap();
        fs::write(copy.join(NAME), &text).unwrap();
        assert_eq!(Record::read(&copy).unwrap_err().kind(), ErrorKind::NotABranch);
        fs::write(moved.join(NAME), text.replace("\"format\": 1", "\"format\": 2")).unwrap();
        assert_eq!(Record::read(&moved).unwrap_err().kind(), ErrorKind::Unsupported);
    }
}
