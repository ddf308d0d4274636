//! `offcopy-branch.json`: the proof that offcopy made a directory, and what it needs to remake it.

use std::num::NonZeroU16;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fmt, fs};

use offcopy_core::Reflink;
use serde_json::{Value, json};

use super::init_script::InitScript;
use super::options::BranchOptions;
use super::settings;
use crate::client::Connection;
use crate::error::{At, Error, ErrorKind, Result, bail};
use crate::{files, identity, sys};

pub(super) const NAME: &str = "offcopy-branch.json";
/// How the name of a socket directory outside the branch begins. The branch's id follows.
pub(super) const SPARE_SOCKET_PREFIX: &str = "/tmp/offcopy-pg-";
/// Format 2 adds options that an older offcopy must not pass over, such as a script that masks
/// data. A branch that has none of them is still written in format 1.
const NEWEST_FORMAT: u64 = 2;
/// Times are kept below this many seconds, so that adding them up cannot overflow.
const LATEST: u64 = 1 << 40;

#[derive(Clone, Debug)]
pub(super) struct Record {
    /// Random, in hexadecimal. It marks what the branch owns outside its directory.
    pub id: String,
    pub source: PathBuf,
    pub options: BranchOptions,
    pub contents: Contents,
    /// The branch's directory when the record was last written.
    pub path: Option<PathBuf>,
    /// Seconds since the epoch.
    pub created_at: u64,
    /// The free port that it was last given.
    pub picked_port: Option<NonZeroU16>,
    pub password: Option<Password>,
    /// A link of the user's leads to the directory, so that outlasts the branch.
    pub keeps_directory: bool,
    /// For a temporary branch, the machine whose process holds it.
    pub run_host: Option<String>,
}

/// What the last copy of the source turned out to be.
#[derive(Clone, Debug, Default)]
pub(super) struct Contents {
    /// Seconds since the epoch.
    pub taken_at: u64,
    pub version: u32,
    pub position: String,
    pub bindir: PathBuf,
    /// The role that the source was copied as.
    pub user: String,
    pub database: String,
    /// Whether the role of `--role` is one that offcopy made, here or in a parent branch.
    pub made_role: bool,
}

/// A password that offcopy made up for one branch.
#[derive(Clone)]
pub(super) struct Password(pub String);

impl Password {
    pub fn random() -> Result<Self> {
        sys::random_hex(16).map(Self)
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password")
    }
}

pub(super) fn is_id(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// Seconds since the epoch.
pub(super) fn now() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

/// A directory's inode number and time of birth, which a rename keeps and a copy lacks.
fn inode_and_birth(directory: &Path) -> Result<(u64, Option<u64>)> {
    let metadata = fs::metadata(directory).at("stat", directory)?;
    let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    Ok((metadata.ino(), born.map(|born| born.as_micros() as u64)))
}

fn read_json(directory: &Path) -> Result<Option<Value>> {
    let text = files::read_text(&directory.join(NAME))?;
    Ok(text.map(|text| serde_json::from_str(&text).unwrap_or_default()))
}

impl Record {
    pub fn new(source: PathBuf, options: BranchOptions) -> Result<Self> {
        Ok(Self {
            id: sys::random_hex(8)?,
            source,
            contents: Contents::default(),
            path: None,
            created_at: now(),
            picked_port: None,
            password: options.needs_password().then(Password::random).transpose()?,
            keeps_directory: false,
            run_host: options.is_temporary.then(host_name),
            options,
        })
    }

    pub fn is_in(directory: &Path) -> bool {
        directory.join(NAME).exists()
    }

    /// The role that the URI names.
    pub fn login(&self) -> &str {
        self.options.role.as_deref().unwrap_or(&self.contents.user)
    }

    pub fn port(&self) -> Option<NonZeroU16> {
        self.options.port.or(self.picked_port)
    }

    pub fn expires_at(&self) -> Option<SystemTime> {
        let start = self.created_at.max(self.contents.taken_at);
        Some(UNIX_EPOCH + Duration::from_secs(start + self.lifetime_seconds()?))
    }

    fn lifetime_seconds(&self) -> Option<u64> {
        self.options.lifetime.map(|lifetime| lifetime.as_secs().min(LATEST - 1))
    }

    pub fn write(&self, directory: &Path) -> Result<()> {
        let Self { options, contents, .. } = self;
        let (inode, born) = inode_and_birth(directory)?;
        let tablespace_dirs = options.tablespace_dirs.iter().map(|it| files::as_text(it));
        let init = options
            .init
            .as_ref()
            .map(|script| json!({ "path": script.path.to_string_lossy(), "uid": script.uid }));
        let needs_format_2 = options.needs_password()
            || options.init.is_some()
            || options.lifetime.is_some()
            || options.is_temporary;
        let mut record = json!({
            "format": if needs_format_2 { 2 } else { 1 },
            "id": self.id,
            "path": directory.to_str(),
            "inode": inode,
            "born": born,
            "keeps_directory": self.keeps_directory,
            "source": files::as_text(&self.source)?,
            "options": {
                "connection": options.connection.to_string(),
                "port": options.port,
                "any_port": options.any_port,
                "listen": options.listen.map(|address| address.to_string()),
                "role": options.role,
                "init": init,
                "expire": self.lifetime_seconds(),
                "start": !options.stays_stopped,
                "bindir": options.bindir.as_deref().map(files::as_text).transpose()?,
                "reflink": match options.reflink {
                    Reflink::Always => "always",
                    Reflink::Never => "never",
                    _ => "auto",
                },
                "preload": options.preload,
                "settings": options.settings,
                "tablespace_dirs": tablespace_dirs.collect::<Result<Vec<_>>>()?,
            },
            "created_at": self.created_at,
            "picked_port": self.picked_port,
            "run_host": self.run_host,
            "taken_at": contents.taken_at,
            "version": contents.version,
            "lsn": contents.position,
            "bindir": files::as_text(&contents.bindir)?,
            "user": contents.user,
            "database": contents.database,
            "made_role": contents.made_role,
        });
        if let Some(password) = &self.password {
            record["password"] = password.0.as_str().into();
        }
        files::replace(&directory.join(NAME), format!("{record:#}\n").as_bytes())
    }

    /// The record of the branch in `directory`. That of a copy is refused, because its id and its
    /// tablespace links lead to the original's files.
    pub fn read(directory: &Path) -> Result<Self> {
        let (record, stored) = Self::read_unchecked(directory)?;
        let (inode, born) = inode_and_birth(directory)?;
        let is_same_inode = stored["inode"] == inode;
        // Records without a path are older. Their socket was in the directory, if it fitted there.
        let socket = || settings::last_socket_directory(&directory.join("data"));
        let is_spare = |path: &PathBuf| path.to_string_lossy().starts_with(SPARE_SOCKET_PREFIX);
        let home = record.path.clone().or_else(|| socket().filter(|path| !is_spare(path)));
        let is_at_home = home
            .as_ref()
            .is_some_and(|home| home == directory || identity::is_same(home, directory));

        // FUSE and overlayfs may give a directory another number at any time.
        let may_be_renumbered = is_at_home && !identity::has_lasting_inodes(directory);
        let is_younger = born.zip(stored["born"].as_u64()).is_some_and(|(now, then)| now != then);
        if is_younger || !is_same_inode && !may_be_renumbered {
            bail!(NotABranch, "{directory:?} is a copy of a branch, and not one that offcopy made");
        }
        // It has been moved, or it is a snapshot or a second mount, which repeat the numbers.
        if let Some(home) = home.filter(|_| !is_at_home && !identity::has_unique_inodes(directory))
        {
            if read_json(&home).is_ok_and(|it| it.is_some_and(|it| it["id"] == stored["id"])) {
                bail!(
                    NotABranch,
                    "{directory:?} is a copy of a branch, or a second mount of it; the branch is {home:?}"
                );
            } else if !record.options.tablespace_dirs.is_empty() {
                bail!(
                    NotABranch,
                    "{directory:?} may be a snapshot of the branch {home:?}, whose tablespaces it \
                     would share; if it was moved, move it back"
                );
            }
        }
        Ok(record)
    }

    /// The record of the branch that a data directory belongs to, be that a copy or not.
    pub fn of_data_directory(data: &Path) -> Option<Self> {
        Some(Self::read_unchecked(data.parent()?).ok()?.0)
    }

    fn read_unchecked(directory: &Path) -> Result<(Self, Value)> {
        let path = directory.join(NAME);
        let Some(stored) = read_json(directory)? else {
            let message = format!("{directory:?} is not a branch that offcopy made");
            return Err(Error::new(ErrorKind::NotABranch, message).with_path(directory));
        };
        if let Some(format) = stored["format"].as_u64().filter(|format| *format > NEWEST_FORMAT) {
            bail!(Unsupported, "{path:?} has format {format}, which takes a newer offcopy");
        }
        let Some(record) = Self::parse(&stored) else { bail!(NotABranch, "{path:?} is damaged") };
        Ok((record, stored))
    }

    fn parse(record: &Value) -> Option<Self> {
        let text = |value: &Value| value.as_str().map(String::from);
        let path = |value: &Value| value.as_str().map(PathBuf::from);
        let port = |value: &Value| NonZeroU16::new(value.as_u64()?.try_into().ok()?);
        let seconds = |value: &Value| value.as_u64().filter(|seconds| *seconds < LATEST);
        let script = |value: &Value| {
            let uid = value["uid"].as_u64().and_then(|uid| uid.try_into().ok());
            Some(InitScript { path: path(&value["path"])?, uid, text: Default::default() })
        };
        let options = &record["options"];
        let settings = options["settings"].as_object()?.iter();
        let tablespace_dirs = options["tablespace_dirs"].as_array()?.iter();
        (1..=NEWEST_FORMAT).contains(&record["format"].as_u64()?).then_some(Self {
            id: text(&record["id"]).filter(|id| is_id(id))?,
            source: path(&record["source"])?,
            options: BranchOptions {
                connection: Connection::parse(options["connection"].as_str()?).ok()?,
                port: port(&options["port"]),
                any_port: options["any_port"] == true,
                listen: optional(&options["listen"], |value| value.as_str()?.parse().ok())?,
                role: optional(&options["role"], text)?,
                init: optional(&options["init"], script)?,
                lifetime: optional(&options["expire"], seconds)?.map(Duration::from_secs),
                is_temporary: record["run_host"].is_string(),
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
                tablespace_dirs: tablespace_dirs.map(path).collect::<Option<_>>()?,
            },
            contents: Contents {
                taken_at: seconds(&record["taken_at"])?,
                version: record["version"].as_u64()?.try_into().ok()?,
                position: text(&record["lsn"])?,
                bindir: path(&record["bindir"])?,
                user: text(&record["user"])?,
                database: text(&record["database"])?,
                made_role: record["made_role"] == true,
            },
            path: path(&record["path"]),
            created_at: optional(&record["created_at"], seconds)?.unwrap_or(0),
            picked_port: port(&record["picked_port"]),
            password: optional(&record["password"], text)?.map(Password),
            keeps_directory: record["keeps_directory"] == true,
            run_host: text(&record["run_host"]),
        })
    }
}

/// Reads a field that may be absent. The outer `None` means that it is there, and damaged.
fn optional<T>(value: &Value, read: impl FnOnce(&Value) -> Option<T>) -> Option<Option<T>> {
    if value.is_null() { Some(None) } else { read(value).map(Some) }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        let Record { id, source, options, contents, .. } = Record::parse(&stored).unwrap();
        assert_eq!((id.as_str(), source), ("0123456789abcdef", "/s".into()));
        let wanted = BranchOptions::new().connection(Connection::parse("user=ann").unwrap());
        let wanted = wanted.port(NonZeroU16::new(7)).reflink(Reflink::Always);
        let wanted = wanted.tablespace_directory("/t").set("a.b", "c").unwrap();
        let bindir = Some("/b".into());
        let wanted = BranchOptions { stays_stopped: true, preload: true, bindir, ..wanted };
        assert_eq!(format!("{options:?}"), format!("{wanted:?}"));
        let Contents { taken_at, version, position, bindir, user, database, .. } = contents;
        assert_eq!((taken_at, version, bindir), (1_798_000_000, 18, "/used".into()));
        assert_eq!([position, user, database], ["0/3000028", "ann", "shop"]);
    }

    #[test]
    fn format_2_keeps_opening_and_is_written_back_whole() {
        let scratch = tempfile::tempdir().unwrap();
        let (inode, born) = inode_and_birth(scratch.path()).unwrap();
        let mut stored = json!({
            "format": 2, "id": "0123456789abcdef", "path": scratch.path(), "inode": inode,
            "born": born, "keeps_directory": true, "source": "/s",
            "options": {
                "connection": "postgresql:///?user=ann", "port": null, "any_port": true,
                "listen": "::1", "role": "app", "init": {"path": "/mask.sql", "uid": 7},
                "expire": 60, "start": true, "bindir": null, "reflink": "auto", "preload": false,
                "settings": {}, "tablespace_dirs": [],
            },
            "created_at": 100, "picked_port": 40_000, "password": "sesame", "run_host": "ci",
            "taken_at": 200, "version": 18, "lsn": "0/3000028", "bindir": "/used",
            "user": "ann", "database": "shop", "made_role": true,
        });
        let record = Record::parse(&stored).unwrap();
        assert_eq!((record.login(), record.port()), ("app", NonZeroU16::new(40_000)));
        assert_eq!(record.expires_at(), Some(UNIX_EPOCH + Duration::from_secs(260)));
        assert!(!format!("{record:?}").contains("sesame"));
        record.write(scratch.path()).unwrap();
        assert_eq!(read_json(scratch.path()).unwrap().unwrap(), stored);
        // A reset must not go ahead without its script.
        stored["options"]["init"] = "mask.sql".into();
        assert!(Record::parse(&stored).is_none());
    }

    #[test]
    fn keeps_everything_but_the_sources_password_and_holds_only_for_its_own_directory() {
        let scratch = tempfile::tempdir().unwrap();
        let [first, moved, copy] = ["first", "moved", "copy"].map(|name| scratch.path().join(name));
        let connection = Connection::parse("user=ann password=secret").unwrap();
        let options = BranchOptions::new().connection(connection).port(NonZeroU16::new(7));
        let options = options.reflink(Reflink::Always).tablespace_directory("/t");
        let options = options.set("a.b", "'\n").unwrap();
        let record =
            Record { path: Some(first.clone()), ..Record::new("/s".into(), options).unwrap() };
        fs::create_dir(&first).unwrap();
        record.write(&first).unwrap();

        assert_eq!(format!("{:?}", Record::read(&first).unwrap()), format!("{record:?}"));
        fs::rename(&first, &moved).unwrap();
        assert_eq!(Record::read(&moved).is_ok(), identity::has_unique_inodes(&moved));
        let text = fs::read_to_string(moved.join(NAME)).unwrap();
        assert!(!text.contains("secret"));

        fs::create_dir(&copy).unwrap();
        fs::write(copy.join(NAME), &text).unwrap();
        assert_eq!(Record::read(&copy).unwrap_err().kind(), ErrorKind::NotABranch);
        fs::write(moved.join(NAME), text.replace("\"format\": 1", "\"format\": 3")).unwrap();
        assert_eq!(Record::read(&moved).unwrap_err().kind(), ErrorKind::Unsupported);
    }
}
