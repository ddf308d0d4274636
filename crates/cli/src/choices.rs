//! The flags that say which entries and attributes count, for `sync`, `cmp` and `rsync`. Each has
//! the meaning of rsync's flag of the same name.

use offcopy_core::unstable::sys;
use offcopy_core::{AttributeOptions, Chmod, LinkOptions, TransferRules};
use serde::{Deserialize, Serialize};

use crate::console::units::parse_size;
use crate::describe::describe;
use crate::owners::{Origin, Table, chown_maps, parse_map};

#[derive(clap::Args, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Choosing files")]
pub struct TransferFlags {
    /// Skip files that are newer in the copy
    #[arg(short, long)]
    pub update: bool,
    /// Do not take a file for unchanged because of its size and time
    #[arg(short = 'I', long)]
    pub ignore_times: bool,
    /// Take a file of the same size for unchanged
    #[arg(long)]
    pub size_only: bool,
    /// Skip what the copy has already
    #[arg(long)]
    pub ignore_existing: bool,
    /// Skip what the copy lacks
    #[arg(long, alias = "ignore-non-existing")]
    pub existing: bool,
    /// Take times for equal if their whole seconds differ by at most this
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true)]
    pub modify_window: Option<i64>,
    /// Skip smaller files, such as 10K
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub min_size: Option<u64>,
    /// Skip larger files, such as 1.5G
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub max_size: Option<u64>,
    /// Leave out directories that lead to no file
    #[arg(long)]
    pub prune_empty_dirs: bool,
}

impl TransferFlags {
    pub fn rules(&self) -> TransferRules {
        TransferRules::new()
            .update(self.update)
            .ignore_times(self.ignore_times)
            .size_only(self.size_only)
            .ignore_existing(self.ignore_existing)
            .only_existing(self.existing)
            .modify_window(self.modify_window.and_then(|window| window.try_into().ok()))
            .min_size(self.min_size.unwrap_or(0))
            .max_size(self.max_size)
            .prune_empty(self.prune_empty_dirs)
    }
}

#[derive(clap::Args, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Attributes")]
pub struct AttributeFlags {
    /// Leave out the owning user
    #[arg(long)]
    pub no_owner: bool,
    /// Leave out the owning group
    #[arg(long)]
    pub no_group: bool,
    /// Leave out modes and ACLs
    #[arg(long)]
    pub no_perms: bool,
    /// Leave out times
    #[arg(long)]
    pub no_times: bool,
    /// Leave out the times of directories
    #[arg(short = 'O', long)]
    pub omit_dir_times: bool,
    /// Leave out the times of symbolic links
    #[arg(short = 'J', long)]
    pub omit_link_times: bool,
    /// Leave out extended attributes
    #[arg(long)]
    pub no_xattrs: bool,
    /// Leave out ACLs
    #[arg(long)]
    pub no_acls: bool,
    /// Treat each name of a file as a file of its own
    #[arg(long)]
    pub no_hard_links: bool,
    /// Skip symbolic links
    #[arg(long)]
    pub no_links: bool,
    /// Skip devices
    #[arg(long)]
    pub no_devices: bool,
    /// Skip pipes and sockets
    #[arg(long)]
    pub no_specials: bool,
    /// The copy has this owner, group or both
    #[arg(long, value_name = "USER:GROUP", conflicts_with_all = ["usermap", "groupmap"])]
    pub chown: Option<String>,
    /// The copy has the source's modes with these changes, such as Dg+s,Fo-w
    #[arg(long, value_name = "CHANGES", allow_hyphen_values = true)]
    pub chmod: Vec<String>,
    /// The copy has other owners, such as ann:bob,0-99:nobody
    #[arg(long, value_name = "FROM:TO,...")]
    pub usermap: Option<String>,
    /// The copy has other groups
    #[arg(long, value_name = "FROM:TO,...")]
    pub groupmap: Option<String>,
    /// Match the source's owners and groups by number, never by name
    #[arg(long)]
    pub numeric_ids: bool,
}

impl AttributeFlags {
    /// The error is a message.
    pub fn options(&self, origin: Origin) -> Result<AttributeOptions, String> {
        let [user, group] = chown_maps(self.chown.as_deref().unwrap_or_default());
        let origin = if self.numeric_ids { Origin::Nameless } else { origin };
        let map =
            |table, text: Option<&String>| parse_map(table, text.map(|it| &**it), origin.clone());
        let chmod =
            (!self.chmod.is_empty()).then(|| Chmod::parse(&self.chmod.join(","), sys::umask()));
        Ok(AttributeOptions::all()
            .owner(!self.no_owner)
            .group(!self.no_group)
            .permissions(!self.no_perms)
            .times(!self.no_times)
            .directory_times(!self.omit_dir_times)
            .symlink_times(!self.omit_link_times)
            .xattrs(!self.no_xattrs)
            .acls(!self.no_acls)
            .hard_links(!self.no_hard_links)
            .symlinks(!self.no_links)
            .devices(!self.no_devices)
            .specials(!self.no_specials)
            .chmod(chmod.transpose().map_err(|error| describe(&error))?)
            .user_map(map(Table::Users, self.usermap.as_ref().or(user.as_ref()))?)
            .group_map(map(Table::Groups, self.groupmap.as_ref().or(group.as_ref()))?))
    }
}

#[derive(clap::Args, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[command(next_help_heading = "Symbolic links")]
pub struct LinkFlags {
    /// Take every link in the source for its target
    #[arg(short = 'L', long)]
    pub copy_links: bool,
    /// Take links to directories in the source for those
    #[arg(short = 'k', long)]
    pub copy_dirlinks: bool,
    /// Take links that lead out of the source for their targets
    #[arg(long)]
    pub copy_unsafe_links: bool,
    /// Skip links that lead out of the source
    #[arg(long)]
    pub safe_links: bool,
    /// Follow a link to a directory in the copy where the source has a directory
    #[arg(short = 'K', long)]
    pub keep_dirlinks: bool,
}

impl LinkFlags {
    pub fn options(&self) -> LinkOptions {
        LinkOptions::new()
            .follow_all(self.copy_links)
            .follow_directories(self.copy_dirlinks)
            .follow_unsafe(self.copy_unsafe_links)
            .skip_unsafe(self.safe_links)
            .keep_directories(self.keep_dirlinks)
    }
}
