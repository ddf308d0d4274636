//! SIGUSR1 asks the gateway to read its keys and its certificate again.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use offcopy_s3::Reload;

static RELOAD: OnceLock<Reload> = OnceLock::new();

extern "C" fn on_signal(_: libc::c_int) {
    RELOAD.get().inspect(|reload| reload.request());
}

/// Returns the switch that the signal sets from now on.
pub fn on_sigusr1() -> &'static Reload {
    let reload = RELOAD.get_or_init(Reload::new);
    // SAFETY: the handler only loads and stores atomics. `signal` keeps it installed, and has
    // interrupted calls restarted.
    unsafe { libc::signal(libc::SIGUSR1, on_signal as extern "C" fn(_) as libc::sighandler_t) };
    reload
}
