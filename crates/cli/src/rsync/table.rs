//! rsync's options, and what becomes of each here. docs/rsync.md has the same table.

use std::ffi::OsStr;

use super::settings::Settings;
use crate::console::units::{parse_rate, parse_size};
use crate::flags::{Flag, flag};
use crate::lists::RuleKind;
use crate::shared::{parse_jobs, parse_mounts};

type Parsed = Result<(), String>;

#[derive(Clone, Copy)]
pub enum Treatment {
    /// It is turned on, or with `--no-` before its name off.
    Switch(fn(&mut Settings, bool)),
    Value(fn(&mut Settings, &OsStr) -> Parsed),
    Rule(RuleKind),
    /// It only tunes rsync's own machinery, or asks for what always happens here.
    Accepted,
    /// It takes rsync's protocol, so the real rsync gets the whole command.
    HandedOver,
    Refused,
    Help,
    Version,
}

use Treatment::{Accepted, HandedOver, Help, Refused, Rule, Switch, Value, Version};

fn text(value: &OsStr) -> Result<&str, String> {
    value.to_str().ok_or_else(|| "it is not UTF-8".into())
}

fn number<T: std::str::FromStr>(value: &OsStr) -> Result<T, String> {
    text(value)?.parse().map_err(|_| "it is not a whole number".into())
}

fn set<T>(field: &mut T, value: Result<T, String>) -> Parsed {
    value.map(|value| *field = value)
}

fn count(level: &mut u8, on: bool) {
    *level = if on { level.saturating_add(1) } else { 0 };
}

fn map_owners(it: &mut Settings, [users, groups]: [bool; 2]) {
    it.sync.attributes.no_owner &= !users;
    it.sync.attributes.no_group &= !groups;
}

/// The options that mean what they do in rsync.
#[rustfmt::skip]
pub const SAME: &[Flag<Treatment>] = &[
    flag(Switch(|it, _| it.archive()), "a", "archive", "The same as -rlptgoD"),
    flag(Switch(|it, on| it.recursive = Some(on)), "r", "recursive", "Enter directories"),
    flag(Switch(|it, on| it.dirs = Some(on)), "d", "dirs", "Copy directories without entering them"),
    flag(Switch(|it, on| it.dirs = Some(on)), "", "old-dirs", ""),
    flag(Switch(|it, on| it.dirs = Some(on)), "", "old-d", ""),
    flag(Switch(|it, on| it.relative = Some(on)), "R", "relative", "Keep each source's whole path, or what follows /./"),
    flag(Switch(|it, on| it.implied_dirs = on), "", "implied-dirs", ""),
    flag(Switch(|it, on| it.implied_dirs = on), "", "i-d", ""),
    flag(Switch(|it, on| it.sync.mkpath = on), "", "mkpath", "Make the directories above DEST"),
    flag(Switch(|it, on| it.sync.dry_run = on), "n", "dry-run", "Change nothing"),
    flag(Switch(|it, on| count(&mut it.one_file_system, on)), "x", "one-file-system", "Do not enter other filesystems"),
    flag(Switch(|it, on| it.ignore_missing_args = on), "", "ignore-missing-args", "Pass over sources that do not exist"),

    flag(Switch(|it, on| it.sync.attributes.no_links = !on), "l", "links", "Copy symbolic links"),
    flag(Switch(|it, on| it.sync.attributes.no_perms = !on), "p", "perms", "Keep modes"),
    flag(Switch(|it, on| it.executability = on), "E", "executability", ""),
    flag(Switch(|it, on| it.sync.attributes.no_times = !on), "t", "times", "Keep times"),
    flag(Switch(|it, on| it.sync.attributes.omit_dir_times = on), "O", "omit-dir-times", "But not those of directories"),
    flag(Switch(|it, on| it.sync.attributes.omit_link_times = on), "J", "omit-link-times", "But not those of symbolic links"),
    flag(Switch(|it, on| it.sync.attributes.no_owner = !on), "o", "owner", "Keep owners, as root"),
    flag(Switch(|it, on| it.sync.attributes.no_group = !on), "g", "group", "Keep groups"),
    flag(Switch(|it, on| it.sync.attributes.no_devices = !on), "", "devices", "Copy devices, as root"),
    flag(Switch(|it, on| it.sync.attributes.no_specials = !on), "", "specials", "Copy pipes and sockets"),
    flag(Switch(|it, on| (it.sync.attributes.no_devices, it.sync.attributes.no_specials) = (!on, !on)), "D", "", "Both of those"),
    flag(Switch(|it, on| it.sync.attributes.no_hard_links = !on), "H", "hard-links", "Keep hard links"),
    flag(Switch(|it, on| { it.sync.attributes.no_acls = !on; it.sync.attributes.no_perms &= !on }), "A", "acls", "Keep ACLs and modes"),
    flag(Switch(|it, on| it.sync.attributes.no_xattrs = !on), "X", "xattrs", "Keep extended attributes"),
    flag(Switch(|it, on| it.acts_as_root = Some(on)), "", "super", "Try to keep owners and devices without being root"),
    flag(Value(|it, v| text(v).map(|v| it.sync.attributes.chmod.push(v.into()))), "", "chmod", "Change modes, such as Dg+s,Fo-w").takes("CHANGES"),
    flag(Value(|it, v| text(v).map(|v| {
        map_owners(it, crate::owners::chown_maps(v).map(|map| map.is_some()));
        it.sync.attributes.chown = Some(v.into());
    })), "", "chown", "Give the copies this owner").takes("USER:GROUP"),
    flag(Value(|it, v| { map_owners(it, [true, false]); text(v).map(|v| it.sync.attributes.usermap = Some(v.into())) }), "", "usermap", "Change owners").takes("FROM:TO,..."),
    flag(Value(|it, v| { map_owners(it, [false, true]); text(v).map(|v| it.sync.attributes.groupmap = Some(v.into())) }), "", "groupmap", "Change groups").takes("FROM:TO,..."),
    flag(Switch(|it, on| it.sync.attributes.numeric_ids = on), "", "numeric-ids", "Match owners by number"),
    flag(Switch(|it, on| it.sync.sparse = if on { "always" } else { "auto" }.into()), "S", "sparse", "Make holes of zeros too"),

    flag(Switch(|it, on| it.sync.links.copy_links = on), "L", "copy-links", "Copy the targets of symbolic links"),
    flag(Switch(|it, on| it.sync.links.copy_dirlinks = on), "k", "copy-dirlinks", "Copy the targets of links to directories"),
    flag(Switch(|it, on| it.sync.links.keep_dirlinks = on), "K", "keep-dirlinks", "Follow links to directories in DEST"),
    flag(Switch(|it, on| it.sync.links.copy_unsafe_links = on), "", "copy-unsafe-links", "Copy the targets of links that leave the tree"),
    flag(Switch(|it, on| it.sync.links.safe_links = on), "", "safe-links", "Skip links that leave the tree"),

    flag(Switch(|it, on| it.sync.checksum = on), "c", "checksum", "Compare contents instead of times"),
    flag(Switch(|it, on| it.sync.transfer.update = on), "u", "update", "Skip files that are newer in DEST"),
    flag(Switch(|it, on| it.sync.transfer.ignore_times = on), "I", "ignore-times", "Copy files even if size and time agree"),
    flag(Switch(|it, on| it.sync.transfer.size_only = on), "", "size-only", "Skip files whose size agrees"),
    flag(Switch(|it, on| it.sync.transfer.ignore_existing = on), "", "ignore-existing", "Skip what DEST has"),
    flag(Switch(|it, on| it.sync.transfer.existing = on), "", "existing", "Skip what DEST lacks"),
    flag(Switch(|it, on| it.sync.transfer.existing = on), "", "ignore-non-existing", ""),
    flag(Value(|it, v| set(&mut it.sync.transfer.modify_window, number(v).map(Some))), "@", "modify-window", "Let times differ by this much").takes("SECONDS"),
    flag(Value(|it, v| set(&mut it.sync.transfer.min_size, parse_size(text(v)?).map(Some))), "", "min-size", "Skip smaller files").takes("SIZE"),
    flag(Value(|it, v| set(&mut it.sync.transfer.max_size, parse_size(text(v)?).map(Some))), "", "max-size", "Skip larger files").takes("SIZE"),
    flag(Switch(|it, on| it.sync.transfer.prune_empty_dirs = on), "m", "prune-empty-dirs", "Leave out directories that lead to no file"),

    flag(Rule(RuleKind::Exclude), "", "exclude", "Leave out what matches").takes("PATTERN"),
    flag(Rule(RuleKind::Include), "", "include", "Take what matches").takes("PATTERN"),
    flag(Rule(RuleKind::ExcludeFrom), "", "exclude-from", "Read patterns to exclude").takes("FILE"),
    flag(Rule(RuleKind::IncludeFrom), "", "include-from", "Read patterns to include").takes("FILE"),
    flag(Rule(RuleKind::Filter), "f", "filter", "Add a rule").takes("RULE"),
    flag(Rule(RuleKind::RsyncFilterFiles), "F", "", "Obey .rsync-filter files; twice, also leave them out"),
    flag(Value(|it, v| set(&mut it.sync.rules.files_from, Ok(Some(v.into())))), "", "files-from", "Take only the paths in FILE").takes("FILE"),
    flag(Switch(|it, on| it.sync.rules.from0 = on), "0", "from0", "Entries in lists end with a NUL"),

    flag(Switch(|it, on| it.sync.deleting.delete = on), "", "delete", "Delete what the sources lack"),
    flag(Switch(|it, on| it.sync.deleting.delete = on), "", "del", ""),
    flag(Switch(|it, on| it.sync.deleting.delete = on), "", "delete-during", ""),
    flag(Switch(|it, on| it.sync.deleting.delete = on), "", "delete-before", ""),
    flag(Switch(|it, on| it.sync.deleting.delete_after = on), "", "delete-after", "Delete after all copying"),
    flag(Switch(|it, on| it.sync.deleting.delete_after = on), "", "delete-delay", ""),
    flag(Switch(|it, on| it.sync.deleting.delete_excluded = on), "", "delete-excluded", "Delete what is excluded too"),
    flag(Switch(|it, on| it.sync.deleting.force = on), "", "force", "Delete a directory that is in the way of a file"),
    flag(Value(|it, v| set(&mut it.sync.deleting.max_delete, number::<i64>(v).map(|n| Some(n.max(0) as u64)))), "", "max-delete", "Delete at most N entries").takes("N"),
    flag(Switch(|it, on| it.sync.deleting.remove_source_files = on), "", "remove-source-files", "Remove files once their copies are durable"),

    flag(Switch(|it, on| it.sync.keeping.backup = on), "b", "backup", "Keep what is replaced or deleted"),
    flag(Value(|it, v| set(&mut it.sync.keeping.backup_dir, Ok(Some(v.into())))), "", "backup-dir", "Keep it in the tree DIR").takes("DIR"),
    flag(Value(|it, v| set(&mut it.sync.keeping.suffix, Ok(Some(v.into())))), "", "suffix", "Keep it with this suffix").takes("SUFFIX"),
    flag(Value(|it, v| { it.sync.keeping.link_dest.push(v.into()); Ok(()) }), "", "link-dest", "Make hard links to the unchanged files in DIR").takes("DIR"),
    flag(Value(|it, v| { it.sync.keeping.clone_dest.push(v.into()); set(&mut it.copies_dest, Ok(true)) }), "", "copy-dest", "Copy unchanged files from DIR").takes("DIR"),
    flag(Switch(|it, on| it.sync.keeping.inplace = on), "", "inplace", "Write into the old file"),
    flag(Switch(|it, on| it.sync.fsync = on), "", "fsync", "Make each copy durable"),
    flag(Value(|it, v| set(&mut it.sync.bwlimit, parse_rate(text(v)?).map(Some))), "", "bwlimit", "Move at most RATE a second").takes("RATE"),

    flag(Switch(|it, on| count(&mut it.output.verbose, on)), "v", "verbose", "Print the names that change, and a summary"),
    flag(Switch(|it, on| it.output.quiet = on), "q", "quiet", "Print only errors"),
    flag(Switch(|it, on| count(&mut it.output.itemize, on)), "i", "itemize-changes", "Print each change with a code; twice, every entry"),
    flag(Value(|it, v| set(&mut it.output.format, text(v).map(|v| Some(v.into())))), "", "out-format", "Print each change in this format").takes("FORMAT"),
    flag(Value(|it, v| it.output.set_info(text(v)?)), "", "info", "Choose what is printed, such as progress2").takes("FLAGS"),
    flag(Switch(|it, on| it.output.stats = on.then_some(2)), "", "stats", "Print statistics"),
    flag(Switch(|it, on| count(&mut it.output.human_readable, on)), "h", "human-readable", "Print sizes with units"),
    flag(Switch(|it, on| it.output.progress_flag = on), "", "progress", "Show progress"),
    flag(Switch(|it, on| it.output.progress_flag = on), "P", "", "The same"),
    flag(Value(|it, v| set(&mut it.sync.records.log_file, Ok(Some(v.into())))), "", "log-file", "Append each change to FILE").takes("FILE"),
    flag(Value(|it, v| set(&mut it.output.log_format, text(v).map(|v| Some(v.into())))), "", "log-file-format", "In this format").takes("FORMAT"),
    flag(Help, "", "help", "Print this help"),
    flag(Version, "V", "version", "Print the version"),

    flag(Value(|it, v| set(&mut it.sync.reach.rsh, Ok(Some(v.into())))), "e", "rsh", "Log in to another host with this command").takes("COMMAND"),
    flag(Value(|it, v| set(&mut it.sync.reach.timeout, number(v).map(Some))), "", "timeout", "Give up a connection that is silent for so long").takes("SECONDS"),
    flag(Value(|it, _| set(&mut it.needs_rsync, Ok(true))), "", "rsync-path", "").takes("PROGRAM"),
    flag(Switch(|it, _| it.needs_rsync = true), "4", "ipv4", ""),
    flag(Switch(|it, _| it.needs_rsync = true), "6", "ipv6", ""),
];

/// offcopy's own options.
#[rustfmt::skip]
pub const BEYOND: &[Flag<Treatment>] = &[
    flag(Value(|it, v| { it.sync.keeping.clone_dest.push(v.into()); Ok(()) }), "", "clone-dest", "Share blocks with the files in DIR, also with those that changed a little").takes("DIR"),
    flag(Value(|it, v| match text(v)? {
        how @ ("" | "wait" | "leave") => set(&mut it.sync.lock, Ok(Some(how.into()))),
        _ => Err("it takes wait or leave".into()),
    }), "", "lock", "If another run is at work on DEST: wait for it, or leave at once").may_take("HOW"),
    flag(Switch(|it, on| it.sync.ignore_vanished = on), "", "ignore-vanished", "Exit with 0 instead of 24"),
    flag(Switch(|it, on| it.sync.verify = on), "", "verify", "Read each copy back before it gets its name"),
    flag(Value(|it, v| set(&mut it.sync.records.failed, Ok(Some(v.into())))), "", "failed", "Write the paths that failed, for -r --files-from").takes("FILE"),
    flag(Value(|it, v| set(&mut it.sync.records.manifest, Ok(Some(v.into())))), "", "manifest", "Write the hash of every file, for sha256sum -c").takes("FILE"),
    flag(Value(|it, v| set(&mut it.sync.shared.jobs, parse_jobs(text(v)?).map(Some))), "", "jobs", "Do N things at once, instead of adapting to the storage").takes("N"),
    flag(Value(|it, v| set(&mut it.sync.mounts, parse_mounts(text(v)?))), "", "mounts", crate::shared::MOUNTS_HELP).takes("N"),
    flag(Value(|it, v| set(&mut it.sync.reach.remote_path, text(v).map(|v| Some(v.into())))), "", "remote-path", "Run this as offcopy on the other host").takes("COMMAND"),
    flag(Switch(|it, on| it.sync.reach.no_upload = on), "", "no-upload", "Do not send this program to a host that has no offcopy"),
];

/// The rest, as `-SHORT` and `--LONG`, with `=` after those that take a value.
pub const OTHERS: [(Treatment, &str); 3] = [
    (
        Accepted,
        "-z --compress --compress-choice= --zc= --compress-level= --zl= --compress-threads= --zt= \
         --skip-compress= --old-compress --new-compress -W --whole-file -B= --block-size= \
         --checksum-choice= --cc= --checksum-seed= -y --fuzzy --inc-recursive --i-r --partial \
         --partial-dir= -T= --temp-dir= --preallocate --max-alloc= --ignore-errors --insecure-links \
         --contimeout= --address= --port= --sockopts= \
         --blocking-io --protocol= --password-file= --early-input= --motd \
         -s --secluded-args --protect-args --old-args --trust-sender --debug= --stderr= --outbuf= \
         --msgs2stderr -8 --8-bit-output",
    ),
    (
        HandedOver,
        "--server --daemon --write-batch= --only-write-batch= --read-batch= -M= --remote-option= \
         --list-only",
    ),
    (
        Refused,
        "--append --append-verify --compare-dest= --delay-updates --delete-missing-args \
         -C --cvs-exclude -U --atimes -N --crtimes --open-noatime --fake-super --copy-as= \
         --munge-links --copy-devices --write-devices --drop-D --confine-root= --iconv= \
         --stop-after= --stop-at= --time-limit=",
    ),
];
