//! Whether a job could reach a directory through extra mounts, found out by making one.

use std::os::fd::AsFd;

use super::Finding;
use super::site::Site;
use crate::storage::{MountRecipe, NoExtraMounts};
use crate::sys::{self, Errno};

pub(super) fn extra_mounts(site: &Site) -> Finding {
    let dir = site.dir.fd();
    let reached = MountRecipe::of(dir).and_then(|recipe| {
        let root = recipe.mount()?;
        recipe.reach(root.as_fd(), dir)
    });
    reached.map_or_else(explain, |_| Finding::yes())
}

fn explain(obstacle: NoExtraMounts) -> Finding {
    match obstacle {
        NoExtraMounts::NotNfs => Finding::no("only NFS gains from them"),
        NoExtraMounts::ReadOnly => Finding::no("the share is mounted read-only"),
        NoExtraMounts::Idmapped => Finding::no("the mount is idmapped, and another would not be"),
        NoExtraMounts::NoProcfs => {
            Finding::no("the table of mounts cannot be read").cured_by("mount /proc")
        }
        NoExtraMounts::Refused(Errno::PERM) => Finding::no("this process may not mount")
            .cured_by("run as root, or give the container CAP_SYS_ADMIN"),
        NoExtraMounts::Refused(Errno::NOSYS) => Finding::no("fsopen is missing or forbidden")
            .cured_by("use Linux 5.6 or later, and allow it in the container's seccomp profile"),
        NoExtraMounts::Refused(errno) => {
            let why = sys::errno_text(errno.raw_os_error());
            Finding::no(format!("a further mount of the share was refused: {why}"))
        }
        NoExtraMounts::OtherDirectory => {
            Finding::no("a further mount of the share does not show the same directory")
        }
    }
}
