//! The commands of offcopy: a module for each, which parses, calls a library and renders.
//!
//! The command line is the supported interface. This Rust API serves offcopy's own binaries and
//! may change in any release.

mod bucket;
mod cat;
mod choices;
mod cmp;
mod console;
mod describe;
pub mod far;
mod findings;
mod flags;
mod gnu;
#[cfg(feature = "nbd")]
mod image;
mod invocation;
mod lists;
mod manual;
mod memory;
mod owners;
mod pfutils;
#[cfg(feature = "pg")]
mod pg;
mod probe;
mod quote;
pub mod ranks;
mod remote;
mod rsync;
#[cfg(feature = "nbd")]
mod serve_nbd;
#[cfg(feature = "s3")]
mod serve_s3;
mod shared;
mod signals;
mod stdio;
mod suggestions;
mod sync;
#[cfg(any(feature = "nbd", feature = "pg", feature = "s3"))]
mod time;

use std::ffi::OsString;
use std::path::Path;

pub(crate) use invocation::{FAILURE, Invocation, MISUSE, explain};
pub use remote::reach::allow_upload;
pub use stdio::keep_stdout_closed;
pub use sync::work::sync;

struct Command {
    /// The words after `offcopy` that choose it.
    words: &'static [&'static str],
    /// Its flags and help. Only the command that runs builds this, which keeps start-up short.
    define: fn() -> clap::Command,
    run: fn(Invocation) -> u8,
}

const COMMANDS: &[Command] = &[
    Command { words: &["cp"], define: gnu::cp::define, run: gnu::cp::run },
    Command { words: &["mv"], define: gnu::mv::define, run: gnu::mv::run },
    Command { words: &["rm"], define: gnu::rm::define, run: gnu::rm::run },
    Command { words: &["sync"], define: sync::define, run: |it| sync::run(it, rsync::is_option) },
    Command { words: &["rsync"], define: rsync::define, run: rsync::run },
    Command { words: &["cmp"], define: cmp::define, run: cmp::run },
    Command { words: &["probe"], define: probe::define, run: probe::run },
    Command { words: &["cat"], define: cat::define, run: cat::run },
    #[cfg(feature = "pg")]
    Command { words: &["pg"], define: pg::define, run: pg::run },
    #[cfg(feature = "nbd")]
    Command { words: &["image"], define: image::define, run: image::run },
    #[cfg(feature = "nbd")]
    Command { words: &["serve", "nbd"], define: serve_nbd::define, run: serve_nbd::run },
    Command {
        words: &["completions"],
        define: manual::define_completions,
        run: |invocation| manual::completions(invocation, definition()),
    },
    Command {
        words: &["man"],
        define: manual::define_pages,
        run: |invocation| manual::pages(invocation, definition()),
    },
    #[cfg(feature = "s3")]
    Command { words: &["serve", "s3"], define: serve_s3::define, run: serve_s3::run },
    Command { words: &["serve", "stdio"], define: remote::serve::define, run: remote::serve::run },
];

/// Every command with its flags and help.
pub fn definition() -> clap::Command {
    let mut serve = clap::Command::new("serve")
        .about("Serve storage over the network")
        .subcommand_required(true)
        .arg_required_else_help(true);
    let mut root = clap::Command::new("offcopy")
        .version(env!("CARGO_PKG_VERSION"))
        .about("Copy, move and remove data in the cheapest safe way that the storage offers")
        .subcommand_required(true)
        .arg_required_else_help(true);
    for command in COMMANDS {
        match command.words {
            ["serve", name] => serve = serve.subcommand((command.define)().name(name)),
            words => root = root.subcommand((command.define)().name(words[0])),
        }
    }
    if serve.has_subcommands() { root.subcommand(serve) } else { root }
}

/// Runs the command that the program's name or first arguments choose, and returns its status.
pub fn main(mut arguments: Vec<OsString>) -> u8 {
    keep_stdout_closed();
    memory::limit_arenas();
    let program = if arguments.is_empty() { OsString::new() } else { arguments.remove(0) };
    let name = Path::new(&program).file_name().and_then(|name| name.to_str()).unwrap_or_default();
    if name == "pfutils" {
        return pfutils::run(Invocation {
            program: name.into(),
            linked: true,
            arguments,
            rank: None,
        });
    }
    for command in COMMANDS {
        if matches!(name, "cp" | "mv" | "rm" | "rsync") {
            if command.words == [name] {
                // GNU's tools call themselves by their whole path, and rsync does not.
                let program =
                    if name == "rsync" { name.into() } else { program.to_string_lossy().into() };
                return (command.run)(Invocation { program, linked: true, arguments, rank: None });
            }
        } else if arguments.get(..command.words.len()).is_some_and(|words| words == command.words) {
            let program = format!("offcopy {}", command.words.join(" "));
            let arguments = arguments.split_off(command.words.len());
            return (command.run)(Invocation { program, linked: false, arguments, rank: None });
        }
    }
    let parsed =
        definition().no_binary_name(true).bin_name("offcopy").try_get_matches_from(arguments);
    parsed.map_or_else(|error| explain(&error), |_| MISUSE)
}
