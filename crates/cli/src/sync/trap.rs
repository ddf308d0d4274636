//! A habit from rsync that would be costly here. `rsync --delete data/foo backup/` makes
//! `backup/foo`, whereas `sync` makes `backup` itself the copy, and so deletes all that it held.

use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use offcopy_core::Filter;

use crate::console::Console;
use crate::quote::{quoted, shell_word};

fn ends_in_slash(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b"/")
}

/// Whether the operands look meant for rsync, and the sync would delete entries of an unrelated
/// directory. `filter` is what protects entries from that. It is `None` if an operand is on another
/// host, and then the spelling alone decides.
fn is_suspect([source, destination]: [&Path; 2], filter: Option<&Filter>) -> bool {
    let is_named = source.file_name().is_some() && !source.as_os_str().as_bytes().ends_with(b"/.");
    if !ends_in_slash(destination) || ends_in_slash(source) || !is_named {
        return false;
    }
    let Some(filter) = filter.filter(|_| source.is_dir()) else { return filter.is_none() };
    let mut deletes = false;
    for entry in destination.read_dir().into_iter().flatten().flatten() {
        if source.join(entry.file_name()).symlink_metadata().is_ok() {
            return false;
        }
        deletes |=
            filter.includes(entry.file_name(), entry.file_type().is_ok_and(|it| it.is_dir()));
    }
    deletes
}

/// Says whether a sync that deletes is to go ahead. It asks only if it `may_ask` and somebody is
/// there to answer, and otherwise warns.
pub fn confirm(
    console: &Console,
    operands: [&Path; 2],
    filter: Option<&Filter>,
    may_ask: bool,
) -> bool {
    if !is_suspect(operands, filter) {
        return true;
    }
    let [source, destination] = operands;
    let inside = destination.join(source.file_name().unwrap_or_default());
    console.complain(&format!(
        "warning: {} {} {}, and --delete removes what it holds; to copy into it as rsync would, \
         give {} as the destination",
        quoted(destination),
        if filter.is_some() { "has no name in common with" } else { "itself becomes the copy of" },
        quoted(source),
        shell_word(inside),
    ));
    let asks = may_ask && io::stdin().is_terminal() && io::stderr().is_terminal();
    !asks || console.ask(&format!("delete what {} holds? [y/N] ", quoted(destination)))
}
