//! Ctrl-C: the first asks the job to stop, and a second ends the process at once.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use offcopy_core::Cancel;

static CANCEL: OnceLock<Cancel> = OnceLock::new();
static CAUGHT: AtomicI32 = AtomicI32::new(0);

extern "C" fn on_signal(signal: libc::c_int) {
    CAUGHT.store(signal, Relaxed);
    CANCEL.get().inspect(|cancel| cancel.cancel());
}

/// Returns the switch that SIGINT, SIGTERM and SIGHUP set from now on.
pub fn cancel_on_signals() -> &'static Cancel {
    let cancel = CANCEL.get_or_init(Cancel::new);
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: all zeros is a valid `sigaction`, both pointers outlive the calls, and the
        // handler only loads and stores atomics.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            // What `nohup` or a shell has ignored stays ignored.
            if action.sa_sigaction != libc::SIG_IGN {
                action.sa_sigaction = on_signal as extern "C" fn(_) as libc::sighandler_t;
                // Without SA_RESTART, a wait for a pipe or an answer ends too.
                action.sa_flags = libc::SA_RESETHAND;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }
    cancel
}

/// Dies of the signal that was caught, if one was, so that a calling shell stops its script too.
pub fn die_if_caught() {
    let signal = CAUGHT.load(Relaxed);
    if signal != 0 {
        // SAFETY: neither call takes a pointer, and the default action ends the process.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

/// Lets a closed pipe end the process quietly, as it ends GNU's tools. Rust ignores SIGPIPE.
pub fn die_on_broken_pipe() {
    // SAFETY: the default action needs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
}
