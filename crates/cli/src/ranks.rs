//! `cp`, `rm` and `sync` as one of several ranks, for `offcopy-mpi`.
//!
//! Every rank runs the ordinary command. The leader goes first, and the others wait until it
//! starts them, so help and complaints about the command line appear once.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clap::{CommandFactory, FromArgMatches, Parser};
use offcopy_core::unstable::sys;
use offcopy_team::{Settings, Split, Team, Transport};

use crate::console::describe_io;
use crate::invocation::{FAILURE, Invocation, MISUSE, Rank, explain};
use crate::{COMMANDS, Command};

const PROGRAM: &str = "offcopy-mpi";

/// Copy, remove and sync trees from many hosts at once, under mpirun or srun
///
/// The commands take the options of offcopy's own, but ask no questions. Every rank must see the
/// source and the destination at the same paths. Start one rank on each host.
#[derive(Parser)]
#[command(name = PROGRAM, version, no_binary_name = true, bin_name = PROGRAM)]
#[command(
    subcommand_required = true,
    arg_required_else_help = true,
    disable_help_subcommand = true
)]
struct Arguments {
    /// Let several ranks write one large file: auto (where that is known to be safe), always or never
    #[arg(long, value_name = "WHEN", default_value = "auto", hide_possible_values = true)]
    #[arg(value_parser = ["auto", "always", "never"])]
    split: String,
    /// Share large files in ranges of this many MiB
    #[arg(long, value_name = "MIB", default_value_t = 64, value_parser = 1..=1 << 20)]
    range_size: i64,
}

fn commands() -> impl Iterator<Item = &'static Command> {
    COMMANDS.iter().filter(|command| matches!(command.words, ["cp" | "rm" | "sync"]))
}

/// Parses the words up to the command, and returns the rest.
fn parse(words: &[OsString]) -> Result<(Settings, &'static Command, &[OsString]), clap::Error> {
    let named = |word: &OsString| commands().find(|command| *word == command.words[0]);
    let end = words.iter().position(|word| named(word).is_some()).map_or(words.len(), |at| at + 1);
    let listed = |command: &Command| {
        let about = (command.define)().get_about().cloned().unwrap_or_default();
        clap::Command::new(command.words[0]).about(about)
    };
    let definition = Arguments::command().subcommands(commands().map(listed));
    let arguments = Arguments::from_arg_matches(&definition.try_get_matches_from(&words[..end])?)?;
    let split = match &*arguments.split {
        "always" => Split::Always,
        "never" => Split::Never,
        _ => Split::Auto,
    };
    let range = NonZeroU64::new((arguments.range_size as u64) << 20).unwrap_or(NonZeroU64::MAX);
    let command = words[..end].last().and_then(named);
    let command = command.ok_or(clap::Error::new(clap::error::ErrorKind::MissingSubcommand))?;
    Ok((Settings { split, range }, command, &words[end..]))
}

/// Runs this rank's part of the command in `words`, which lack the program's name, and returns its
/// status. An error means that this rank cannot take part, and the others must be ended.
pub fn main(transport: &mut dyn Transport, words: &[OsString]) -> Result<u8, String> {
    let parsed = parse(words);
    let unused = Settings { split: Split::Never, range: NonZeroU64::MAX };
    let settings = parsed.as_ref().map_or(unused, |parsed| parsed.0);
    let status = Team::run(transport, settings, |team| match (agree(team, words), parsed) {
        (false, _) | (_, Err(_)) if !team.is_leader() => 0,
        (false, _) => MISUSE,
        (_, Err(error)) => explain(&error),
        (_, Ok((_, command, arguments))) => run(team, command, arguments),
    });
    status.map_err(|error| format!("{PROGRAM}: cannot start a thread: {}", describe_io(&error)))
}

/// Says whether all ranks were started alike. This exchange must look the same in every version.
fn agree(team: &Team, words: &[OsString]) -> bool {
    let mut hasher = DefaultHasher::new();
    words.hash(&mut hasher);
    let own = [
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("command line", hasher.finish().to_string()),
        ("user", sys::credentials().0.to_string()),
        ("umask", sys::umask().to_string()),
    ];
    let all = team.gather(own.iter().map(|(_, value)| value.clone()).collect::<Vec<String>>());
    let odd = all.iter().flatten().enumerate().find_map(|(rank, values)| {
        Some((rank, own.iter().zip(values).find(|((_, own), value)| own != *value)?.0.0))
    });
    if let Some((rank, what)) = odd {
        eprintln!("{PROGRAM}: rank {rank} has another {what} than rank 0");
    }
    team.broadcast(Some(odd.is_none()))
}

fn run(team: &Arc<Team>, command: &Command, arguments: &[OsString]) -> u8 {
    if !team.is_leader() && !team.broadcast::<bool>(None) {
        return 0;
    }
    let started = Arc::new(AtomicBool::new(false));
    let status = (command.run)(Invocation {
        program: format!("{PROGRAM} {}", command.words[0]),
        linked: false,
        arguments: arguments.into(),
        rank: Some(Rank { team: Arc::clone(team), started: Arc::clone(&started) }),
    });
    match (started.load(Relaxed), team.is_leader()) {
        (true, _) => {}
        (false, true) => _ = team.broadcast(Some(false)),
        // Its environment differs from the leader's, which is waiting for it.
        (false, false) => {
            eprintln!("{PROGRAM}: rank {} cannot run the command that rank 0 can", team.rank());
            std::process::exit(FAILURE.into());
        }
    }
    status
}
