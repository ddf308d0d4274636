//! Whole trees under the limits of a process.

use std::os::fd::OwnedFd;

use rustix::fs::{self, Mode, OFlags};

use crate::Shell;

fn enter(dir: &OwnedFd, name: &str) -> rustix::io::Result<OwnedFd> {
    fs::openat(dir, name, OFlags::DIRECTORY, Mode::empty())
}

#[test]
fn a_tree_3000_levels_deep_is_copied_and_removed_with_64_descriptors() {
    let shell = Shell::new();
    let name = "n".repeat(40);
    shell.ok("mkdir deep");
    let top = |name| OwnedFd::from(std::fs::File::open(shell.path(name)).unwrap());
    (0..3000).fold(top("deep"), |dir, _| {
        fs::symlinkat("target", &dir, "link").unwrap();
        fs::mkdirat(&dir, &name, Mode::RWXU).and_then(|()| enter(&dir, &name)).unwrap()
    });
    for jobs in ["-j1", "-j64"] {
        shell.ok(&format!("ulimit -n 64; cp -a {jobs} deep copy"));
        let levels = std::iter::successors(Some(top("copy")), |dir| enter(dir, &name).ok());
        let has_link = |dir: &OwnedFd| fs::readlinkat(dir, "link", Vec::new()).is_ok();
        assert_eq!(levels.filter(has_link).count(), 3000);
        assert_eq!(shell.ok(&format!("ulimit -n 64; rm -r {jobs} copy; ls")), "deep\n");
    }
    assert_eq!(shell.ok("ulimit -n 64; rm -r -j1 deep; ls"), "");
}

#[test]
fn a_wide_tree_is_copied_with_hardly_any_descriptors() {
    let shell = Shell::new();
    shell
        .ok("for d in $(seq 60); do mkdir -p a/$d/e; echo $d > a/$d/e/f; ln a/$d/e/f a/$d/g; done");
    assert_eq!(shell.ok("ulimit -n 12; cp -a -j64 a b; cat b/60/g; rm -r -j64 a b; ls"), "60\n");
}
