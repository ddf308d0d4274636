//! What the commands print: nothing on success, and otherwise what was asked for.

use serde_json::{Value, json};

use crate::Shell;

#[test]
fn success_is_silent() {
    let shell = Shell::new();
    assert_eq!(
        shell.ok("mkdir a; echo x > a/f; offcopy cp -r a b; offcopy mv b c; offcopy rm -r a"),
        ""
    );
    assert_eq!(shell.ok("ls; cat c/f"), "c\nx\n");
}

#[test]
fn json_is_one_object_with_the_counts_and_the_errors() {
    let shell = Shell::new();
    shell.ok("mkdir a d; echo data > a/f");
    let done = shell.run(r#"offcopy cp --json --reflink=never -r a "$(printf 'no"\377')" d"#);
    let report: Value = serde_json::from_str(&done.stdout).unwrap();
    assert_eq!(
        (done.status, &report["files"], &report["directories"]),
        (Some(1), &json!(1), &json!(1))
    );
    assert_eq!(report["bytes"], json!({"skipped": 0, "shared": 0, "offloaded": 0, "streamed": 5}));
    assert!(report["seconds"].is_f64());
    let error = &report["errors"][0];
    let fields = ["operation", "path", "path_hex", "errno"].map(|key| error[key].as_str().unwrap());
    assert_eq!(fields, ["stat", "no\"\u{fffd}", "6e6f22ff", "ENOENT"]);
}

#[test]
fn stats_say_which_way_the_bytes_took() {
    let done = Shell::new().run("echo data > f; offcopy cp --stats --reflink=never f g");
    assert!(done.stderr.starts_with("1 file and 0 directories in "), "{done:?}");
    assert!(done.stderr.ends_with("0 B offloaded, 5 B streamed\n"), "{done:?}");
}

#[test]
fn a_name_cannot_send_control_characters_to_the_terminal() {
    let done = Shell::new().run(r#"offcopy rm "$(printf 'a\033[2J\nb')""#);
    let message = r"offcopy rm: cannot remove 'a'$'\033''[2J'$'\n''b': No such file or directory";
    assert_eq!(done.stderr.trim_end(), message);
}

#[test]
fn misuse_names_its_cause_and_has_the_status_of_its_command() {
    let cases = [
        ("offcopy cp -j0 a b", 1, "from 1 to 4096, not \"0\""),
        ("offcopy rm --progress=loud a", 1, "auto, always or never"),
        ("mv", 1, "mv: missing file operand"),
        ("offcopy cpy a b", 2, "'cpy'"),
    ];
    for (script, status, cause) in cases {
        let done = Shell::new().run(script);
        assert!(done.status == Some(status) && done.stderr.contains(cause), "{script}: {done:?}");
    }
}

#[test]
fn verbose_lines_stay_whole_with_many_workers() {
    let shell = Shell::new();
    shell.ok("for d in 1 2 3 4 5; do mkdir -p a/$d; (cd a/$d; touch $(seq 400)); done");
    let lines = shell.ok("cp -rv -j32 a b");
    for line in lines.lines() {
        let (from, to) = line.split_once(" -> ").unwrap();
        assert_eq!(from.replace('a', "b"), to);
    }
    assert_eq!(lines.lines().count(), 2006);
}

#[test]
fn a_name_cannot_reorder_the_text_around_it() {
    let name = "\u{e9}\u{202e}b\u{2066}";
    let done = Shell::new().run(&format!("LC_ALL=C.UTF-8 offcopy rm --json {name}"));
    assert!(done.stderr.contains(r"$'\342\200\256''b'$'\342\201\246'"), "{done:?}");
    assert!(done.stdout.contains("\u{e9}\\u202eb\\u2066"), "{done:?}");
    let report: Value = serde_json::from_str(&done.stdout).unwrap();
    assert_eq!(report["errors"][0]["path"], name);
}

#[test]
fn a_write_to_a_closed_standard_output_is_an_error() {
    let shell = Shell::new();
    shell.ok("echo 1 > f; echo 2 > other");
    let cases = [
        ("cp -v f g", 1),
        ("mv -v g h", 1),
        ("rm -v h", 1),
        ("cp --help", 1),
        ("offcopy --version", 1),
        ("offcopy sync --help", 1),
        ("offcopy sync --json f g", 1),
        ("offcopy cmp f other", 2),
        ("offcopy probe .", 1),
        ("offcopy cat f", 1),
        ("offcopy cat f <&-", 1),
        ("offcopy completions bash", 1),
    ];
    for (command, status) in cases {
        let done = shell.run(&format!("{command} >&-"));
        assert_eq!(done.status, Some(status), "{command}: {done:?}");
        assert!(done.stderr.contains("Bad file descriptor"), "{command}: {done:?}");
    }
    assert_eq!(shell.ok("cp f quiet >&-; cat quiet"), "1\n");
}

#[test]
fn the_rate_in_the_summary_leaves_out_skipped_bytes() {
    let done = Shell::new().run("echo data > f; offcopy sync f g; offcopy sync --stats f g");
    assert!(done.stderr.contains("\n5 B: 5 B skipped, "), "{done:?}");
}
