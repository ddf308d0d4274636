//! The help of every command is pinned, so that no flag changes or goes unnoticed.

use std::fs;

use crate::Shell;

const SNAPSHOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/snapshots/help.txt");

fn collect(shell: &Shell, command: &str, text: &mut String) {
    let help = shell.ok(&format!("{command} --help"));
    *text += &format!("$ {command} --help\n{help}\n");
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let rows = listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    for name in rows.filter_map(|row| row.split_whitespace().next()).filter(|name| *name != "help")
    {
        collect(shell, &format!("{command} {name}"), text);
    }
}

#[test]
fn the_help_is_as_pinned() {
    let mut text = String::new();
    collect(&Shell::new(), "offcopy", &mut text);
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(SNAPSHOT, &text).unwrap();
    }
    let pinned = fs::read_to_string(SNAPSHOT).unwrap();
    let difference = text.lines().zip(pinned.lines()).find(|(now, then)| now != then);
    assert!(text == pinned, "if this is meant, run with UPDATE_SNAPSHOTS=1: {difference:?}");
}
