//! Another host, over a pipe: a script takes ssh's place. The lab has a real sshd.

use crate::Shell;

/// `far` runs its command in `home`. `forced` runs `serve stdio` with the words in `$LIMITS`.
fn hosts() -> Shell {
    let shell = Shell::new();
    shell.ok(r#"mkdir -p home s/d outside; echo a > s/d/a; ln s/d/a s/b; ln -s d s/l; echo secret > outside/secret
        printf '#!/bin/sh\nshift; cd home; HOME=$PWD exec sh -c "$1"\n' > ../bin/far
        printf '#!/bin/sh\nexec offcopy serve stdio $LIMITS\n' > ../bin/forced
        chmod +x ../bin/far ../bin/forced"#);
    shell
}

fn fails(shell: &Shell, script: &str, words: &str) {
    let done = shell.run(script);
    let is_one_line = done.stderr.lines().count() == 1 && done.stderr.contains(words);
    assert!(done.status != Some(0) && is_one_line, "{script}: {done:?}");
}

#[test]
fn a_tree_goes_there_and_back_and_compares_equal() {
    let shell = hosts();
    shell.ok("head -c 3000000 /dev/urandom > s/big; truncate -s 1G s/holes; echo x >> s/holes
        offcopy sync -e far s 'h:~/copy'; offcopy sync -e far h:copy/. back
        offcopy cmp -m --trust-holes s home/copy; offcopy cmp -m --trust-holes s back
        test $(du -k back/holes | cut -f1) -lt 100; rm s/holes
        offcopy sync -e far --delete s h:./copy; offcopy cmp -m -e far s h:./copy");
    assert_eq!(shell.ok("offcopy sync -v -e far s h:./copy"), "");
    let done = shell.run("echo b > home/copy/d/a; offcopy cmp -e far h:./copy/d s/d");
    assert_eq!((done.status, &*done.stdout), (Some(1), "content a (at offset 0)\n"));
    assert!(shell.ok("offcopy probe -e far h:./copy").contains("\nsymlinks     yes\n"));
}

#[test]
fn only_the_changed_chunks_of_a_large_file_are_sent() {
    let report = hosts()
        .ok("head -c 8000000 /dev/urandom > home/big; (echo shift; cat home/big) > big
        offcopy sync --json -e far big h:./big; cmp big home/big");
    let streamed = report.split("\"streamed\":").nth(1).unwrap().split(['}', ',']).next().unwrap();
    assert!((1..100_000).contains(&streamed.parse::<u64>().unwrap()), "{report}");
}

#[test]
fn rules_lists_and_records_are_those_of_this_host() {
    let shell = hosts();
    shell.ok("printf '\\357\\273\\277b\\r\\n\\r\\n' > rules; offcopy sync -e far --exclude-from rules --manifest sums s h:./one
        test ! -e home/one/b; cd home/one; sha256sum --quiet -c ../../sums");
    assert_eq!(
        shell.ok("echo d/a | offcopy sync -e far --files-from - h:./one two; find two"),
        "two\ntwo/d\ntwo/d/a\n"
    );
    fails(&shell, "offcopy sync -e far --reflink=always s h:./new", "--reflink=always cannot");
    let plan = shell.run("offcopy sync -n -e far s h:./new && test ! -e home/new");
    assert!(plan.status == Some(0) && plan.stderr.contains("that fits"), "{plan:?}");
    shell.ok("offcopy sync -e far --remove-source-files h:./one three; test ! -e home/one/d/a; test -e three/d/a");
}

#[test]
fn hosts_that_share_their_storage_do_not_sync_a_tree_onto_itself() {
    let shell = hosts();
    fails(&shell, "offcopy sync -e far --remove-source-files s h:../s", "same");
    fails(&shell, "offcopy sync -e far --delete h:../s/d s", "inside");
    shell.ok("test -e s/d/a -a -e s/b");
}

#[test]
fn no_operand_reaches_the_far_shell_and_no_far_text_the_terminal() {
    let shell = hosts();
    shell.ok("offcopy sync -e far s 'h:./$(touch x); touch y'; test -d 'home/$(touch x); touch y' -a ! -e home/x");
    fails(&shell, "offcopy sync -e far -- s -oX@h:a", "for an option");
    fails(
        &shell,
        r#"offcopy sync -e far --remote-path 'printf "\033[2Jhello\n"; offcopy' s h:./a"#,
        r#"print "\033[2Jhello""#,
    );
    fails(
        &shell,
        r#"offcopy sync -e far --remote-path 'printf "\033[2J" >&2; false' s h:./a"#,
        r"\033[2J",
    );
    fails(&shell, r#"offcopy sync -e far "h:./$(printf '\033')" a"#, r"\033");
}

#[test]
fn a_root_is_never_left() {
    let shell = hosts();
    let sync = "LIMITS='--root home' offcopy rsync -a -e forced";
    shell.ok(&format!(
        "chmod 6755 s/b; ln -s ../outside home/out; ln -s ../outside/secret home/secret
        {sync} s/ h:/one; {sync} --mkpath --link-dest=../../one s/ h:a/two; {sync} s/b h:file; {sync} h:one/d/a a
        echo new > s/b; {sync} --backup-dir=../kept s/ h:one; {sync} h:secret link
        test -L link -a -f a -a -f home/file -a ! -u home/one/b -a ! -g home/one/b -a home/kept/b -ef home/a/two/b"
    ));
    let escapes = [
        "s/ h:../outside",
        "s/ h:out",
        "s/ h:out/new",
        "s/b h:out/new",
        "h:out/ got",
        "h:out/secret got",
        "h:../outside/ got",
        "-R h:/./out/secret got",
        "-R h:/./out/ got",
        "-L h:secret got",
        "-k h:/ got",
        "-K s/ h:/",
        "-F h:/ got",
        "--copy-unsafe-links h:/ got",
        "--link-dest=../out s/ h:one",
        "--copy-dest=../../outside s/ h:one",
        "-I --backup-dir=../out s/ h:one",
        "--inplace s/b h:secret",
        "-Ib --suffix=/../../../outside/x s/ h:one",
        "-R --no-implied-dirs s/./d/a h:/",
    ];
    for words in escapes {
        let done = shell.run(&format!("{sync} {words}"));
        assert_eq!(
            shell.ok("! grep -rqs secret got; rm -rf got; ls outside; cat outside/secret"),
            "secret\nsecret\n",
            "{words}"
        );
        assert!(done.status != Some(0) || words.starts_with("-R h"), "{words}: {done:?}");
    }
    shell.ok(&format!("{sync} s/b h:secret; test ! -L home/secret; grep -q secret outside/secret"));
    fails(
        &shell,
        "LIMITS='--root home' offcopy sync -e forced h:/out/secret got",
        "through a link",
    );
    fails(
        &shell,
        "LIMITS='--root home' offcopy sync -e forced h:/missing got",
        "'h:/missing': No such file",
    );
}

#[test]
fn a_key_can_be_kept_from_writing_or_deleting() {
    let shell = hosts();
    let cases = [
        ("--read-only", "s h:./copy", "it is read-only"),
        ("--read-only", "--remove-source-files h:./s copy", "no --remove-source-files"),
        ("--no-delete", "--remove-source-files h:./s copy", "no --remove-source-files"),
        ("--no-delete", "--delete-after s h:./outside", "no option that deletes"),
    ];
    for (limits, words, why) in cases {
        fails(&shell, &format!("LIMITS={limits} offcopy sync -e forced {words}"), why);
    }
    shell.ok("test ! -e copy -a -e outside/secret; LIMITS=--read-only offcopy sync -e forced --delete h:./s copy");
}

#[test]
fn rsync_says_which_far_directories_it_skips() {
    let shell = hosts();
    let said = shell.ok("offcopy rsync -t -e far h:../s/d h:../s/b flat; find flat");
    assert_eq!(said, "skipping directory d\nflat\nflat/b\n");
    let said = shell.ok("offcopy rsync -R -e far h:.././s/d/a h:.././outside deep; find deep");
    assert_eq!(said, "skipping directory outside\ndeep\ndeep/s\ndeep/s/d\ndeep/s/d/a\n");
}
