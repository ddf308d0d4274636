//! The mounts that an operation has met, and the routes between them.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use super::{Filesystem, Mount, Route, Side};
use crate::lock::lock;

/// An open file or directory and the device that it is on.
pub(crate) type OnDevice<'a> = (BorrowedFd<'a>, u64);

#[derive(Default)]
pub(crate) struct Mounts {
    by_device: Mutex<HashMap<u64, Arc<OnceLock<Arc<Mount>>>>>,
    routes: Mutex<Vec<Arc<Route>>>,
    any_remote: AtomicBool,
}

impl Mounts {
    pub fn of(&self, (fd, device): OnDevice<'_>) -> Arc<Mount> {
        // Asking may take a round trip, which must not hold up work on other mounts.
        let cell = Arc::clone(lock(&self.by_device).entry(device).or_default());
        Arc::clone(cell.get_or_init(|| {
            let mount = Mount::of(fd);
            self.any_remote.fetch_or(mount.filesystem.is_remote(), Relaxed);
            mount.into()
        }))
    }

    /// Takes a device for one of another kind.
    #[cfg(test)]
    pub fn pretend(&self, device: u64, filesystem: Filesystem) {
        let mount = Arc::new(Mount::new(filesystem, None));
        lock(&self.by_device).insert(device, Arc::new(mount.into()));
    }

    /// The mount of a device that has been met before.
    pub fn known(&self, device: u64) -> Option<Arc<Mount>> {
        lock(&self.by_device).get(&device)?.get().cloned()
    }

    pub fn filesystem(&self, on_device: OnDevice<'_>) -> Filesystem {
        self.of(on_device).filesystem
    }

    /// The route between two files. `last` saves the search when it is the same as before.
    pub fn route<'r>(
        &self,
        source: OnDevice<'_>,
        destination: OnDevice<'_>,
        last: &'r mut Option<Arc<Route>>,
    ) -> &'r Route {
        let devices = (source.1, destination.1);
        last.take_if(|route| route.devices != devices);
        last.get_or_insert_with(|| {
            let (from, to) = (self.of(source), self.of(destination));
            let mut routes = lock(&self.routes);
            routes.iter().find(|route| route.devices == devices).cloned().unwrap_or_else(|| {
                let (from, to) = (Side::new(source.0, &from), Side::new(destination.0, &to));
                let route = Arc::new(Route::new(devices, &from, &to));
                routes.push(Arc::clone(&route));
                route
            })
        })
    }

    /// Says that the job waits for another host, whatever its mounts are.
    pub fn note_remote(&self) {
        self.any_remote.store(true, Relaxed);
    }

    pub fn any_remote(&self) -> bool {
        self.any_remote.load(Relaxed)
    }
}
