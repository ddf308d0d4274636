//! The command of `pg run` as a child process: signals go on to it, and its end is passed back.
#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use offcopy_core::Cancel;
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions};

const FORWARDED: [libc::c_int; 7] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
];

const NOT_STARTED: i32 = 0;
const ENDED: i32 = -1;
/// The command's process ID, or one of the two values above.
static CHILD: AtomicI32 = AtomicI32::new(NOT_STARTED);
/// A signal that came before the command had started.
static EARLY_SIGNAL: AtomicI32 = AtomicI32::new(0);
static CANCEL: OnceLock<Cancel> = OnceLock::new();

extern "C" fn on_signal(signal: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    if CHILD.load(SeqCst) == NOT_STARTED {
        EARLY_SIGNAL.store(signal, SeqCst);
        CANCEL.get().inspect(|cancel| cancel.cancel());
        // Another thread may have started the command just now.
        return forward_early_signal();
    }
    // SAFETY: with `SA_SIGINFO`, the kernel passes a valid `siginfo_t`.
    let is_from_kernel = unsafe { (*info).si_code } == libc::SI_KERNEL;
    // The terminal sends Ctrl-C to the whole process group, so the command has it already.
    if !(is_from_kernel && matches!(signal, libc::SIGINT | libc::SIGQUIT)) {
        forward(signal);
    }
}

/// It leaves `errno` alone, as a signal handler must.
fn forward(signal: libc::c_int) {
    if let Some((pid, signal)) =
        Pid::from_raw(CHILD.load(SeqCst).max(0)).zip(Signal::from_named_raw(signal))
    {
        // It fails only if the command has become another user.
        let _ = process::kill_process(pid, signal);
    }
}

fn forward_early_signal() {
    if CHILD.load(SeqCst) > 0 {
        forward(EARLY_SIGNAL.swap(0, SeqCst));
    }
}

/// From now on a signal cancels the making of the branch, or goes on to the command. However
/// often it comes, it does not end this process, which has a branch to drop.
pub fn catch_signals(cancel: &Cancel) {
    CANCEL.get_or_init(|| cancel.clone());
    for signal in FORWARDED {
        // SAFETY: all zeros is a valid `sigaction`, both pointers outlive the calls, and the
        // handler only uses atomics and `kill`.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            // What `nohup` or a shell has ignored stays ignored, for the command too.
            if action.sa_sigaction != libc::SIG_IGN {
                action.sa_sigaction = on_signal as extern "C" fn(_, _, _) as libc::sighandler_t;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }
}

/// Starts the command, unless a signal has come. If this process is killed, so is the command.
pub fn spawn(command: &mut Command, open_files: Rlimit) -> io::Result<Option<Child>> {
    if EARLY_SIGNAL.load(SeqCst) != 0 {
        return Ok(None);
    }
    let parent = process::getpid();
    let prepare = move || {
        process::setrlimit(Resource::Nofile, open_files)?;
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // The parent may have died before that call.
        if process::getppid() == Some(parent) {
            Ok(())
        } else {
            Err(rustix::io::Errno::SRCH.into())
        }
    };
    // SAFETY: between `fork` and `exec` the closure only makes system calls.
    let child = unsafe { command.pre_exec(prepare) }.spawn()?;
    CHILD.store(Pid::from_child(&child).as_raw_pid(), SeqCst);
    forward_early_signal();
    Ok(Some(child))
}

pub fn wait(mut child: Child) -> io::Result<ExitStatus> {
    // The process is collected only once no signal can be sent to its ID, which may be used again.
    let (pid, options) = (Pid::from_child(&child), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
    let waited = retry_on_intr(|| process::waitid(WaitId::Pid(pid), options));
    CHILD.store(ENDED, SeqCst);
    waited.map_err(io::Error::from).and_then(|_| child.wait())
}

/// The exit status: the command's if that failed, otherwise offcopy's own. If a signal ended the
/// command or kept it from starting, this process dies of that signal.
pub fn final_status(command: Option<ExitStatus>, own: u8) -> u8 {
    let early = Some(EARLY_SIGNAL.load(SeqCst)).filter(|signal| *signal != 0);
    if let Some(signal) = command.map_or(early, |status| status.signal()) {
        // A core dump of offcopy would replace the command's.
        let _ = process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable);
        // SAFETY: neither call takes a pointer.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
        // The first process of a container survives that.
        return 128 + signal as u8;
    }
    command
        .and_then(|status| status.code())
        .filter(|code| *code != 0)
        .map_or(own, |code| code as u8)
}
