//! What the engine's tests share: scratch directories, seeded trees, snapshots and injected faults.
#![allow(dead_code)]

pub mod steps;

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use offcopy_core::Job;
pub use offcopy_core::unstable::sys::faults::{Attempt, Fault, inject};
pub use offcopy_core::unstable::sys::{Call, Errno};

/// A directory that is removed at the end, whatever the modes in it.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Makes a file and the directories above it.
    pub fn file(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn names(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(directory)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().to_string_lossy().into()).collect();
        names.sort();
        names
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let mut directories = vec![self.0.path().to_owned()];
        while let Some(directory) = directories.pop() {
            let _ = fs::set_permissions(&directory, PermissionsExt::from_mode(0o700));
            let entries = fs::read_dir(directory).into_iter().flatten().flatten();
            directories
                .extend(entries.filter(|e| e.file_type().unwrap().is_dir()).map(|e| e.path()));
        }
    }
}

pub fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

pub fn mode(path: impl AsRef<Path>) -> u32 {
    fs::symlink_metadata(path).unwrap().mode() & 0o7777
}

pub fn workers(count: usize) -> Job<'static> {
    Job::new().workers(count.try_into().ok())
}

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        (mixed ^ mixed >> 31) % bound
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len() as u64) as usize]
    }
}

/// Bytes without a zero, in which a piece that is out of place shows.
pub fn pattern(len: usize) -> Vec<u8> {
    let mut random = Random(len as u64);
    let period: Vec<_> = (0..len.min(4093)).map(|_| 1 + random.below(255) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(4093));
    bytes.truncate(len);
    bytes
}

/// Makes a tree with holes, links of both kinds, pipes, read-only directories and awkward names.
pub fn random_tree(root: &Path, seed: u64, entries: usize) {
    let mut random = Random(seed);
    fs::create_dir(root).unwrap();
    let (mut directories, mut files) = (vec![root.to_owned()], Vec::new());
    for number in 0..entries {
        let stem: &[u8] = random.pick::<&[u8]>(&[b"a", b"-B ", b"\xff\n", "é".as_bytes()]);
        let name = [stem, number.to_string().as_bytes()].concat();
        let path = random.pick(&directories).join(OsStr::from_bytes(&name));
        match random.below(20) {
            0..4 => directories.push(fs::create_dir(&path).map(|()| path).unwrap()),
            4..6 => symlink(random.pick(&["..", "nowhere", "a1"]), path).unwrap(),
            6..9 if !files.is_empty() => fs::hard_link(random.pick(&files), path).unwrap(),
            9 => rustix::fs::mkfifoat(rustix::fs::CWD, &path, 0o640.into()).unwrap(),
            shape => {
                let file = File::create(&path).unwrap();
                let data = pattern(*random.pick(&[0, 1, 4096, 5000, 70_000]));
                let hole = if shape < 12 { random.below(1 << 18) } else { 0 };
                file.write_all_at(&data, hole).unwrap();
                if shape == 11 {
                    file.set_len(hole * 2 + data.len() as u64).unwrap();
                }
                files.push(path);
            }
        }
    }
    let directory_modes = [0o755, 0o700, 0o555, 0o1777];
    for (paths, modes) in [(files, [0o644, 0o400, 0o4755, 0o666]), (directories, directory_modes)] {
        for path in paths {
            let time = UNIX_EPOCH + Duration::from_nanos(random.below(1 << 60));
            File::open(&path).unwrap().set_modified(time).unwrap();
            chmod(&path, *random.pick(&modes));
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct State {
    pub mode: u32,
    pub modified: (i64, i64),
    /// A file's bytes or a link's target.
    pub contents: Vec<u8>,
    /// The first name of its inode.
    pub inode: PathBuf,
}

impl std::fmt::Debug for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { mode, modified, contents, inode } = self;
        write!(f, "{mode:o} {modified:?} {} bytes {inode:?}", contents.len())
    }
}

pub type Snapshot = BTreeMap<PathBuf, State>;

/// Everything that `cp -a` keeps for any user, by path below `root`. Empty if `root` is missing.
pub fn snapshot(root: &Path) -> Snapshot {
    let (mut states, mut inodes) = (Snapshot::new(), HashMap::new());
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let Ok(own) = fs::symlink_metadata(&path) else { continue };
        let name = path.strip_prefix(root).unwrap().to_owned();
        let mut contents = Vec::new();
        if own.is_dir() {
            let start = pending.len();
            pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            pending[start..].sort();
        } else if own.is_symlink() {
            contents = fs::read_link(&path).unwrap().as_os_str().as_bytes().into();
        } else if own.is_file() {
            contents = fs::read(&path).unwrap();
        }
        let inode = inodes.entry(own.ino()).or_insert_with(|| name.clone()).clone();
        let modified = (own.mtime(), own.mtime_nsec());
        states.insert(name, State { mode: own.mode(), modified, contents, inode });
    }
    states
}

/// A hook that fails every call of these kinds.
pub fn failing(calls: &'static [Call], errno: Errno) -> impl Fn(Attempt<'_>) -> Fault + 'static {
    move |attempt| if calls.contains(&attempt.call) { Fault::Fail(errno) } else { Fault::None }
}

/// Runs `body` as on storage that cannot share blocks, with `hook` shown the other calls.
pub fn without_sharing<T>(
    hook: impl Fn(Attempt<'_>) -> Fault + Send + Sync + 'static,
    body: impl FnOnce() -> T,
) -> T {
    let refuse = Fault::Fail(Errno::OPNOTSUPP);
    inject(move |attempt| if attempt.call == Call::Clone { refuse } else { hook(attempt) }, body)
}

/// Makes the rename of an operand fail as it does between filesystems.
pub fn crossing(attempt: Attempt<'_>) -> Option<Fault> {
    let is_staged = attempt.name.to_string_lossy().contains(".offcopy");
    (attempt.call == Call::Rename && !is_staged).then_some(Fault::Fail(Errno::XDEV))
}
