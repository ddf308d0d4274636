//! Telling whoever interrupts `cp -r` how to finish it.

use std::io::IsTerminal;
use std::path::Path;

use offcopy_core::{Follow, Report, Stop};

use super::flags::Flags;
use crate::console::Console;
use crate::gnu::overwrite::Update;
use crate::gnu::targets::Pair;
use crate::quote::shell_word;

/// With more operands than this, the commands would scroll everything else away.
const MOST_COMMANDS: usize = 10;

/// Prints the `sync` commands that finish a copy, unless they would replace what it was told to
/// spare, or give a different result.
pub fn suggest_sync(
    console: &Console,
    report: &Report,
    flags: &Flags,
    follow: Follow,
    pairs: &[Pair],
) {
    let interrupted = report.stopped == Some(Stop::Cancelled) && flags.recursive;
    if !interrupted || pairs.len() > MOST_COMMANDS || !std::io::stderr().is_terminal() {
        return;
    }
    let spares = flags.no_clobber || flags.interactive || flags.backup.wanted;
    let makes_no_plain_copies =
        flags.link || flags.symbolic_link || flags.attributes_only || flags.copy_contents;
    let merges_differently = flags.update != Update::All || flags.keep_directory_symlink;
    let follows_differently = match follow {
        Follow::Never => pairs.iter().any(|(source, _)| source.is_symlink()),
        _ => follow != Follow::Operands,
    };
    if spares || makes_no_plain_copies || merges_differently || follows_differently {
        return;
    }
    // Unless cp kept the times, sync would take every finished copy for out of date.
    let options = [
        (!flags.attributes.timestamps, " --checksum"),
        (flags.one_file_system, " -x"),
        (flags.verify, " --verify"),
        (flags.fsync, " --fsync"),
    ];
    let mut options: String = options.iter().filter(|(on, _)| *on).map(|(_, text)| *text).collect();
    options.extend(flags.bwlimit.map(|rate| format!(" --bwlimit={}K", rate.get() / 1024)));
    let command =
        |(from, to): &Pair| format!("\n  offcopy sync{options} {} {}", word(from), word(to));
    let commands: String = pairs.iter().map(command).collect();
    console.advise_after_interruption(&format!(
        "to finish, keeping all attributes as -a does:{commands}"
    ));
}

/// A path that neither the shell nor `sync` takes for anything else, such as a flag or a host.
fn word(path: &Path) -> String {
    let bytes = path.as_os_str().as_encoded_bytes();
    match bytes.starts_with(b"-") || bytes.contains(&b':') && !bytes.starts_with(b"./") {
        true => shell_word(Path::new(".").join(path)),
        false => shell_word(path),
    }
}
