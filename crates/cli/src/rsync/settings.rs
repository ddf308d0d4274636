//! What an rsync command line has asked for.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use offcopy_remote::Host;

use crate::choices::AttributeFlags;
use crate::remote::transfer::Way;
use crate::sync::flags::Flags;

pub struct Settings {
    /// The flags that `sync` has too.
    pub sync: Flags,
    pub operands: Vec<OsString>,
    pub archive_recurses: bool,
    /// `None` where the flag was not given, since `--files-from` changes the default.
    pub recursive: Option<bool>,
    pub dirs: Option<bool>,
    pub relative: Option<bool>,
    pub implied_dirs: bool,
    pub ignore_missing_args: bool,
    pub executability: bool,
    /// Whether to try what takes root, even as another user.
    pub acts_as_root: Option<bool>,
    /// Whether `--copy-dest` is behind the earlier copies to clone.
    pub copies_dest: bool,
    /// How often `-x` was given.
    pub one_file_system: u8,
    /// The host that has the sources or the destination. Their operands are then only paths.
    pub far: Option<(Way, Host)>,
    /// Whether it has an option that only the real rsync can carry out with another host.
    pub needs_rsync: bool,
    pub output: Output,
}

/// What is to be printed.
#[derive(Default)]
pub struct Output {
    pub quiet: bool,
    pub verbose: u8,
    pub itemize: u8,
    pub format: Option<String>,
    pub log_format: Option<String>,
    /// 0 for bare digits, 1 for separators, 2 for powers of 1000 and 3 for powers of 1024.
    pub human_readable: u8,
    /// The levels of `--info`. `None` leaves one to `-v` and `--progress`.
    pub name: Option<u8>,
    pub deletions: Option<u8>,
    pub stats: Option<u8>,
    pub file_list: Option<u8>,
    pub non_regular: Option<u8>,
    pub progress: u8,
    pub progress_flag: bool,
}

impl Default for Settings {
    /// Unlike `sync`, rsync keeps nothing unless asked, and compares whole seconds.
    fn default() -> Self {
        let attributes = AttributeFlags {
            no_owner: true,
            no_group: true,
            no_perms: true,
            no_times: true,
            no_xattrs: true,
            no_acls: true,
            no_hard_links: true,
            no_links: true,
            no_devices: true,
            no_specials: true,
            ..AttributeFlags::default()
        };
        let mut sync = Flags { attributes, ..Flags::default() };
        sync.transfer.modify_window = Some(0);
        Self {
            sync,
            operands: Vec::new(),
            archive_recurses: false,
            recursive: None,
            dirs: None,
            relative: None,
            implied_dirs: true,
            ignore_missing_args: false,
            executability: false,
            acts_as_root: None,
            copies_dest: false,
            one_file_system: 0,
            far: None,
            needs_rsync: false,
            output: Output { human_readable: 1, ..Output::default() },
        }
    }
}

impl Settings {
    fn has_list(&self) -> bool {
        self.sync.rules.files_from.is_some()
    }

    pub fn recurses(&self) -> bool {
        self.recursive.unwrap_or(self.archive_recurses && !self.has_list())
    }

    pub fn takes_directories(&self) -> bool {
        self.recurses() || self.dirs.unwrap_or(self.has_list())
    }

    pub fn is_relative(&self) -> bool {
        self.relative.unwrap_or(self.has_list())
    }

    /// Whether every path is kept whole from the root, and so is shown with its first slash.
    pub fn shows_root(&self) -> bool {
        let is_whole = |source: &OsString| {
            source.as_bytes().starts_with(b"/")
                && !source.as_bytes().windows(3).any(|it| it == b"/./")
        };
        self.is_relative() && !self.has_list() && self.operands.iter().rev().skip(1).all(is_whole)
    }

    /// `-a`.
    pub fn archive(&mut self) {
        let it = &mut self.sync.attributes;
        (it.no_links, it.no_perms, it.no_times, it.no_owner, it.no_group) = Default::default();
        (it.no_devices, it.no_specials) = (false, false);
        (self.archive_recurses, self.recursive) = (true, self.recursive.filter(|&it| it));
    }

    /// Adds what the flags imply together. The error is a message.
    pub fn complete(&mut self) -> Result<(), String> {
        let (takes_directories, Flags { attributes, deleting, keeping, .. }) =
            (self.takes_directories(), &mut self.sync);
        let [user, group] =
            crate::owners::chown_maps(attributes.chown.as_deref().unwrap_or_default());
        if user.is_some() && attributes.usermap.is_some()
            || group.is_some() && attributes.groupmap.is_some()
        {
            return Err("--chown cannot be mixed with --usermap or --groupmap".into());
        } else if deleting.mirrors() && !takes_directories {
            return Err("--delete does not work without --recursive (-r) or --dirs (-d)".into());
        } else if self.executability && attributes.no_perms {
            return Err(
                "--executability (-E) is not supported without --perms; nothing was changed".into(),
            );
        } else if self.one_file_system > 1 {
            return Err("-xx is not supported; nothing was changed".into());
        } else if !keeping.link_dest.is_empty() && !keeping.clone_dest.is_empty() {
            return Err("--link-dest cannot be mixed with --copy-dest or --clone-dest".into());
        }
        // With another host, the one that has the destination decides.
        if !self
            .acts_as_root
            .unwrap_or_else(|| self.far.is_some() || offcopy_core::unstable::sys::is_root())
        {
            (attributes.no_owner, attributes.no_devices) = (true, true);
        }
        attributes.omit_dir_times |= keeping.backup && keeping.backup_dir.is_none();
        deleting.force |= deleting.mirrors();
        self.sync.one_file_system = self.one_file_system > 0;
        Ok(())
    }
}

impl Output {
    /// Whether offcopy's own display of progress is in the way of what was asked for.
    pub fn has_progress(&self) -> bool {
        self.quiet || self.progress_flag || self.progress > 0
    }

    /// Takes the value of `--info`, such as `progress2,name0`.
    pub fn set_info(&mut self, words: &str) -> Result<(), String> {
        for word in words.to_ascii_lowercase().split(',').filter(|word| !word.is_empty()) {
            let name = word.trim_end_matches(|c: char| c.is_ascii_digit());
            let level = if name == "none" { 0 } else { word[name.len()..].parse().unwrap_or(1) };
            match name {
                "name" => self.name = Some(level),
                "del" => self.deletions = Some(level),
                "stats" => self.stats = Some(level),
                "flist" => self.file_list = Some(level),
                "nonreg" => self.non_regular = Some(level),
                "progress" => self.progress = level,
                "all" | "none" => {
                    [self.name, self.deletions, self.stats, self.file_list, self.non_regular] =
                        [Some(level); 5];
                    self.progress = level;
                }
                "backup" | "copy" | "misc" | "mount" | "remove" | "skip" | "symsafe" => {}
                _ => {
                    return Err(
                        "it takes name, del, stats, flist, nonreg and progress, each with a level"
                            .into(),
                    );
                }
            }
        }
        Ok(())
    }
}
