//! `cp`, `mv` and `rm`, with the command lines, questions and messages of GNU coreutils 9.11.
//!
//! GNU's rules live here and not in the engine, which sees them only as options and policies.

mod backup;
pub mod cp;
mod getopt;
mod messages;
pub mod mv;
mod overwrite;
mod parents;
pub mod rm;
mod same_file;
mod selinux;
mod targets;

use crate::console::describe_io;
use crate::{FAILURE, Invocation, signals, stdio};

pub use messages::Tool;

/// Why a command ends before its job starts.
enum Exit {
    /// The message is followed by a pointer to the help.
    Misuse(String),
    Fatal(String),
    /// Text for standard output, such as the help.
    Print(String),
}

/// Runs a command, and turns an early end into its message and status.
fn conclude(invocation: &Invocation, body: impl FnOnce() -> Result<u8, Exit>) -> u8 {
    signals::die_on_broken_pipe();
    let program = &invocation.program;
    let message = match body() {
        Ok(status) => return status,
        Err(Exit::Print(text)) => match stdio::print(text.as_bytes()) {
            Ok(()) => return 0,
            Err(error) => format!("write error: {}", describe_io(&error)),
        },
        Err(Exit::Fatal(message)) => message,
        Err(Exit::Misuse(message)) => {
            format!("{message}\nTry '{program} --help' for more information.")
        }
    };
    warn(invocation, &message);
    FAILURE
}

/// Prints a message before there is a console.
fn warn(invocation: &Invocation, message: &str) {
    if invocation.follows() {
        return;
    }
    stdio::say(&format!("{}: {message}\n", invocation.program));
}

fn is_posixly_correct() -> bool {
    std::env::var_os("POSIXLY_CORRECT").is_some()
}
