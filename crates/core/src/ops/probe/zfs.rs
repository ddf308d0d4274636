//! Why ZFS does not share blocks. It gives one errno for several causes.

use super::Finding;
use super::site::Site;
use crate::storage::Filesystem;
use crate::sys::Errno;

const CLONING_PARAMETER: &str = "/sys/module/zfs/parameters/zfs_bclone_enabled";

fn pool(site: &Site) -> Option<&str> {
    let dataset = site.mount.as_ref().filter(|_| site.filesystem == Filesystem::Zfs)?;
    dataset.source.to_str()?.split(['/', '@']).next()
}

/// Whether the module clones, if it is new enough to say.
fn is_cloning_enabled() -> Option<bool> {
    std::fs::read_to_string(CLONING_PARAMETER).ok().map(|value| value.trim() != "0")
}

fn cloning_disabled() -> Finding {
    Finding::no("the ZFS module has zfs_bclone_enabled=0")
        .cured_by(format!("echo 1 >{CLONING_PARAMETER}"))
}

/// The finding for two sides that are different ZFS datasets, if they are.
pub(super) fn across_datasets(from: &Site, to: &Site) -> Option<Finding> {
    Some(if pool(from)? != pool(to)? {
        Finding::no("the source and the destination are in different ZFS pools")
            .cured_by("put the destination in the source's pool")
    } else if is_cloning_enabled() == Some(false) {
        cloning_disabled()
    } else {
        Finding::no(
            "these are two ZFS datasets; offload shares blocks between them, unless they differ \
             in their encryption key",
        )
        .cured_by("use one dataset; zpool get bclonesaved shows what offload has shared")
    })
}

/// Explains a clone that was refused within the dataset of `site`.
pub(super) fn refusal(site: &Site, errno: Errno) -> Option<Finding> {
    let pool = pool(site)?;
    Some(match (errno, is_cloning_enabled()) {
        (Errno::OPNOTSUPP | Errno::NOTTY, Some(false)) => cloning_disabled(),
        (Errno::OPNOTSUPP | Errno::NOTTY, Some(true)) => {
            Finding::no(format!("the pool {pool} lacks the feature block_cloning"))
                .cured_by(format!("zpool set feature@block_cloning=enabled {pool}"))
        }
        (Errno::OPNOTSUPP | Errno::NOTTY, None) => Finding::no("this ZFS does not clone blocks")
            .cured_by("use OpenZFS 2.2 or later, with feature@block_cloning enabled"),
        (Errno::AGAIN, _) => Finding::no("ZFS does not clone a file that was just written")
            .cured_by("wait some seconds, or set the module's zfs_bclone_wait_dirty=1"),
        (Errno::INVAL, _) => {
            Finding::no("ZFS shares only whole records, and refused those of the sample")
        }
        _ => return None,
    })
}
