//! Starting offcopy at the far end, and sending it there first if need be.

use std::os::fd::AsFd;
use std::path::Path;

use offcopy_core::Cancel;
use offcopy_core::unstable::sys;
use sha2::{Digest, Sha256};

use crate::link::{Patience, Pipes, read_exactly};
use crate::trouble::Trouble;
use crate::wire::{GREETING, VERSION};

const MISSING: &str = "offcopy-missing ";
const UNUSABLE: &str = "offcopy-unusable";
const LONGEST_LINE: usize = 200;

/// The command for the far host's login shell. It holds no operand, and nothing that csh or fish
/// would read in their own way.
pub fn command(remote_path: Option<&str>) -> String {
    if let Some(program) = remote_path {
        return format!("{program} serve stdio");
    }
    let speaks = format!("serve stdio --speaks {VERSION} </dev/null");
    let steps = [
        r#"c="${XDG_CACHE_HOME:-$HOME/.cache}/offcopy/helpers""#,
        &format!(
            r#"for p in offcopy "$c"/*/offcopy; do "$p" {speaks} >/dev/null 2>&1 && exec "$p" serve stdio; done"#
        ),
        &format!(r#"echo "{MISSING}$(uname -sm)""#),
        "read size hash || exit",
        r#"p="$c/$hash/offcopy""#,
        r#"t="$p.$$""#,
        &format!(
            r#"mkdir -p "$c/$hash" && head -c "$size" >"$t" && [ "$(sha256sum <"$t")" = "$hash  -" ] && chmod 700 "$t" && "$t" {speaks} && mv "$t" "$p" && exec "$p" serve stdio"#
        ),
        r#"rm -f "$t""#,
        &format!("echo {UNUSABLE} >&2"),
    ];
    format!("sh -c '{}'", steps.join("; "))
}

/// A byte at a time, since frames follow.
fn read_line(pipes: &Pipes, patience: &Patience) -> Result<String, Trouble> {
    let (mut line, mut byte) = (Vec::new(), [0]);
    while line.len() < LONGEST_LINE {
        match read_exactly(pipes.0.as_fd(), &mut byte, patience, &Cancel::new()) {
            Err(Trouble::Lost) if !line.is_empty() => break,
            Ok(()) if byte == *b"\n" => break,
            read => line.extend(read.map(|()| byte)?),
        }
    }
    Ok(String::from_utf8_lossy(&line).into())
}

/// Waits for the far end's first line. Returns whether `binary` had to be sent for that.
pub fn await_greeting(
    pipes: &Pipes,
    patience: &Patience,
    binary: Option<&Path>,
) -> Result<bool, Trouble> {
    let line = read_line(pipes, patience)?;
    let Some(system) = line.strip_prefix(MISSING) else {
        let text = line.strip_suffix(GREETING).unwrap_or(&line);
        let why = format!(
            "its login scripts print \"{text}\"; they must print nothing unless there is a terminal"
        );
        return if line == GREETING { Ok(false) } else { Err(Trouble::Unreachable(why)) };
    };
    let install = |why: &str| {
        Trouble::NoHelper(format!(
            "it has no offcopy that speaks this protocol, and {why}; install offcopy there, or name it with --remote-path"
        ))
    };
    let binary = binary.ok_or_else(|| install("none is to be sent"))?;
    let own = rustix::system::uname();
    if system != format!("Linux {}", own.machine().to_string_lossy()) {
        return Err(install(&format!("this binary does not run on {system}")));
    }
    let bytes = std::fs::read(binary)
        .map_err(|error| install(&format!("this binary cannot be read: {error}")))?;
    let header = format!("{} {}\n", bytes.len(), hex::encode(Sha256::digest(&bytes)));
    [header.as_bytes(), &bytes]
        .iter()
        .try_for_each(|it| sys::write_all(pipes.1.as_fd(), it))
        .map_err(|_| Trouble::Lost)?;
    await_greeting(pipes, patience, None).map(|_| true)
}

/// Names the cause of an end before the greeting, from what was said on standard error.
pub fn diagnose((stderr, has_run): (String, bool), remote_path: Option<&str>) -> Trouble {
    let mut lines = stderr.lines().map(str::trim).filter(|line| !line.is_empty());
    let last = lines.next_back().unwrap_or("the connection was closed, without a reason");
    match remote_path {
        _ if stderr.contains("REMOTE HOST IDENTIFICATION HAS CHANGED") => Trouble::Unreachable(
            "its host key has changed, so ssh refuses it; run ssh for the details".into(),
        ),
        _ if last == UNUSABLE => {
            let why = lines.next_back().unwrap_or("it arrived damaged");
            Trouble::NoHelper(format!(
                "the offcopy that was sent there is of no use ({why}); install one there, or name it with --remote-path"
            ))
        }
        Some(program) if stderr.contains("unrecognized subcommand") => Trouble::NoHelper(format!(
            "its offcopy, {program}, is too old: it has no 'serve stdio'"
        )),
        None if stderr.contains("unrecognized subcommand") => {
            Trouble::NoHelper("its offcopy is too old: it has no 'serve stdio'".into())
        }
        _ if has_run => Trouble::NoHelper(format!("offcopy does not start there: {last}")),
        _ => Trouble::Unreachable(last.into()),
    }
}
