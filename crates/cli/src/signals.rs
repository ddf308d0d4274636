//! Ctrl-C: the first asks the job to stop, and a second ends the process at once.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Once, OnceLock};
use std::time::Duration;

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

pub fn was_caught() -> bool {
    CAUGHT.load(Relaxed) != 0
}

/// While it lives, it interrupts this thread's blocking calls at regular times.
///
/// The kernel gives Ctrl-C to any one thread, so one that waits has to look for it by itself.
pub struct Ticker(libc::timer_t);

impl Ticker {
    /// Nothing else uses this signal here, and it is harmless where it is not handled.
    const SIGNAL: libc::c_int = libc::SIGURG;

    /// Gives `None` if the process may have no more timers.
    pub fn start(every: Duration) -> Option<Self> {
        extern "C" fn do_nothing(_: libc::c_int) {}
        static HANDLER: Once = Once::new();
        // SAFETY: all zeros is a valid `sigaction`, without SA_RESTART, and the handler is empty.
        HANDLER.call_once(|| unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = do_nothing as extern "C" fn(_) as libc::sighandler_t;
            libc::sigaction(Self::SIGNAL, &action, std::ptr::null_mut());
        });
        // SAFETY: all zeros is valid for both structures, every pointer outlives its call, and the
        // timer is used only once it has been created.
        unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = Self::SIGNAL;
            event.sigev_notify_thread_id = rustix::thread::gettid().as_raw_nonzero().get();
            let mut timer = std::ptr::null_mut();
            if libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) != 0 {
                return None;
            }
            let mut times: libc::itimerspec = std::mem::zeroed();
            times.it_value.tv_sec = every.as_secs() as _;
            times.it_value.tv_nsec = every.subsec_nanos() as _;
            times.it_interval = times.it_value;
            libc::timer_settime(timer, 0, &times, std::ptr::null_mut());
            Some(Self(timer))
        }
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        // SAFETY: `start` created the timer, and only this deletes it.
        unsafe { libc::timer_delete(self.0) };
    }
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
