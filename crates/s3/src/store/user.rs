//! Acting as another user for the length of a request.
//!
//! Linux keeps credentials for each thread, and each connection has a thread. Only the effective
//! ids change, so the kernel checks permissions and quotas as for that user, and the thread can
//! change back.

use std::cell::Cell;
use std::ffi::CString;
use std::marker::PhantomData;

use rustix::io::Result;
use rustix::process::{self, Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

thread_local! {
    /// Whom this thread is acting as, if not as the gateway.
    static ACTING_AS: Cell<Option<Uid>> = const { Cell::new(None) };
}

/// A failure to change back ends the connection's thread, which must not go on as the wrong user.
const CAN_SWITCH: &str = "a thread whose saved user is root can change its ids";

#[derive(Clone, Debug)]
pub struct User {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

/// The thread is the gateway again when this is dropped.
pub struct Acting {
    gid: Gid,
    groups: Vec<Gid>,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl User {
    /// Finds a user by name or by number. `None` is the gateway's own user.
    pub fn find(name: &str) -> std::result::Result<Option<Self>, String> {
        let failed = |errno| format!("cannot look up the user {name:?}: {errno}");
        let mut entry = nix::unistd::User::from_name(name).map_err(failed)?;
        if let (None, Ok(uid)) = (&entry, name.parse()) {
            entry = nix::unistd::User::from_uid(nix::unistd::Uid::from_raw(uid)).map_err(failed)?;
        }
        let entry = entry.ok_or_else(|| format!("there is no user {name:?}"))?;
        let uid = Uid::from_raw(entry.uid.as_raw());
        if uid == process::geteuid() {
            return Ok(None);
        }
        if !process::geteuid().is_root() {
            return Err(format!("only a gateway that runs as root can act as {name:?}"));
        }
        let login = CString::new(entry.name).unwrap_or_default();
        let groups = nix::unistd::getgrouplist(&login, entry.gid).map_err(failed)?;
        let groups = groups.into_iter().map(|gid| Gid::from_raw(gid.as_raw())).collect();
        Ok(Some(Self { uid, gid: Gid::from_raw(entry.gid.as_raw()), groups }))
    }

    pub fn act_as(&self) -> Result<Acting> {
        let (gid, groups) = (process::getegid(), process::getgroups()?);
        set_thread_groups(&self.groups)?;
        let acting = Acting { gid, groups, stays_on_its_thread: PhantomData };
        set_thread_res_gid(None, self.gid, None)?;
        set_thread_res_uid(None, self.uid, None)?;
        ACTING_AS.set(Some(self.uid));
        Ok(acting)
    }
}

impl Drop for Acting {
    fn drop(&mut self) {
        if ACTING_AS.take().is_some() {
            set_thread_res_uid(None, Uid::ROOT, None).expect(CAN_SWITCH);
        }
        if process::getegid() != self.gid {
            set_thread_res_gid(None, self.gid, None).expect(CAN_SWITCH);
        }
        set_thread_groups(&self.groups).expect(CAN_SWITCH);
    }
}

/// The user whom this thread is acting as, if not as the gateway.
pub fn acting_as() -> Option<Uid> {
    ACTING_AS.get()
}

/// Runs `body` with the gateway's own rights, which its own files need.
pub fn as_gateway<T>(body: impl FnOnce() -> T) -> T {
    let Some(user) = ACTING_AS.take() else { return body() };
    set_thread_res_uid(None, Uid::ROOT, None).expect(CAN_SWITCH);
    let result = body();
    set_thread_res_uid(None, user, None).expect(CAN_SWITCH);
    ACTING_AS.set(Some(user));
    result
}
