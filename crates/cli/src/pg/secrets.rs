//! Keeping passwords on the command line out of the messages that repeat it.

use std::env;
use std::ffi::OsString;

use offcopy_pg::Connection;

use crate::quote::shell_word;

fn may_hold_password(text: &str) -> bool {
    let names_a_user = text.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
    names_a_user || text.contains("password=") || text.contains("password =")
}

/// The value of a flag, if the argument at `index` is or ends with it.
fn value_of<'a>(flags: [&str; 2], arguments: &'a [OsString], index: usize) -> Option<&'a str> {
    let ([short, long], argument) = (flags, arguments[index].to_str()?);
    if index > 0 && flags.iter().any(|flag| arguments[index - 1] == *flag) {
        return Some(argument);
    }
    let attached = argument.strip_prefix(long).or_else(|| argument.strip_prefix(short))?;
    Some(attached.trim_start_matches('=')).filter(|value| !value.is_empty())
}

const CONNECTION: [&str; 2] = ["-d", "--dbname"];
const SETTING: [&str; 2] = ["-c", "--set"];

/// offcopy's own arguments, and from `--` on those of the command that `pg run` runs.
fn split_command(arguments: &[OsString]) -> (&[OsString], &[OsString]) {
    let is_run = arguments.first().is_some_and(|action| action == "run");
    let end = arguments.iter().position(|argument| is_run && argument == "--");
    arguments.split_at(end.unwrap_or(arguments.len()))
}

/// Whether a connection string stands where it would be quoted back as a path or a name.
pub fn is_misplaced(arguments: &[OsString]) -> bool {
    let flags: &[_] = match arguments.first().and_then(|action| action.to_str()) {
        Some("branch" | "run") => &[CONNECTION, SETTING],
        Some("clone" | "reset") => &[CONNECTION],
        _ => &[],
    };
    split_command(arguments).0.iter().enumerate().any(|(index, argument)| {
        may_hold_password(&argument.to_string_lossy())
            && flags.iter().all(|flag| value_of(*flag, arguments, index).is_none())
    })
}

/// The same command under sudo, which has its own `PATH` and forgets the `PG*` variables.
pub fn sudo_line(arguments: &[OsString]) -> String {
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let mut names: Vec<_> = names.filter(|name| name.starts_with("PG")).collect();
    names.sort();
    let mut words = vec![OsString::from("sudo")];
    if !names.is_empty() {
        words.push(format!("--preserve-env={}", names.join(",")).into());
    }
    // From the Python package, the command begins with an interpreter and its arguments.
    let mut start: Vec<_> = env::args_os().collect();
    start.truncate(start.len().saturating_sub(arguments.len()));
    if let ([program, _], Ok(path)) = (&mut start[..], env::current_exe()) {
        *program = path.into();
    }
    words.extend(start);
    words.extend(without_passwords(arguments));
    words.iter().map(shell_word).collect::<Vec<_>>().join(" ")
}

fn without_passwords(arguments: &[OsString]) -> Vec<OsString> {
    let (arguments, command) = split_command(arguments);
    let clean = |index: usize| {
        let (value, safe) = match value_of(CONNECTION, arguments, index) {
            Some(value) if !value.contains(['=', ':']) => return None,
            Some(value) => (value, Connection::parse(value).unwrap_or_default().to_string()),
            None => {
                let value =
                    value_of(SETTING, arguments, index).filter(|it| may_hold_password(it))?;
                (value, format!("{}=...", value.split('=').next()?))
            }
        };
        Some(format!("{}{safe}", arguments[index].to_str()?.strip_suffix(value)?).into())
    };
    let own = (0..arguments.len()).map(|at| clean(at).unwrap_or_else(|| arguments[at].clone()));
    let hide = |word: &OsString| match may_hold_password(&word.to_string_lossy()) {
        true => "...".into(),
        false => word.clone(),
    };
    own.chain(command.iter().map(hide)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn a_password_is_taken_only_after_its_flag_and_is_not_repeated() {
        for flag in ["-d ", "-d", "--dbname ", "--dbname="] {
            let arguments = words(&format!("branch a b {flag}postgres://ann:secret@db"));
            assert!(!is_misplaced(&arguments));
            let expected = words(&format!("branch a b {flag}postgresql:///?host=db&user=ann"));
            assert_eq!(without_passwords(&arguments), expected);
        }
        let setting = words("branch -d shop -c app.password=secret");
        assert_eq!(without_passwords(&setting), words("branch -d shop -c app.password=..."));
        for line in ["branch postgres://a:b@c d", "clone a b password=c", "drop -d password=c"] {
            assert!(is_misplaced(&words(line)), "{line}");
        }
    }

    #[test]
    fn the_command_of_a_run_is_its_own_business() {
        let arguments = words("run base -- test -d a=b --db postgres://ann:secret@db");
        assert!(!is_misplaced(&arguments));
        assert_eq!(without_passwords(&arguments), words("run base -- test -d a=b --db ..."));
    }
}
