//! Operands that name another host, and local names that look as if they did.

use crate::Shell;

#[test]
fn a_far_operand_goes_to_the_remote_shell_and_nothing_is_made_here() {
    let shell = Shell::new();
    shell.ok(r#"mkdir s; printf '#!/bin/sh\necho "ssh to $1" >&2; exit 255' > ../bin/ssh; chmod +x ../bin/ssh"#);
    for (command, status) in [("sync", 1), ("cmp", 2), ("probe", 1)] {
        for operands in ["s me@nas:d", "nas:/d s", "s 'nas:~/d'", "s nas:d/e", "s ssh://nas:22/d"] {
            let done = shell.run(&format!("offcopy {command} {operands}"));
            assert_eq!(done.status, Some(status), "{command} {operands}: {done:?}");
            assert!(done.stderr.contains("nas': ssh to"), "{command} {operands}: {done:?}");
        }
        for (operands, why) in
            [("a:/d b:/d", "only one operand"), ("s gs://b/d", "is written host:/path")]
        {
            let done = shell.run(&format!("offcopy {command} {operands}"));
            assert!(done.status == Some(status) && done.stderr.contains(why), "{done:?}");
        }
    }
    assert_eq!(shell.ok("ls -A"), "s\n");
}

#[test]
fn a_name_stays_local_if_it_exists_or_has_no_far_form() {
    let shell = Shell::new();
    shell.ok("mkdir s me@nas:d nas:e; echo x > s/f");
    for name in ["me@nas:d", "nas:e/sub", "home@2026-12-26T06:00", "./a:b", "./you@nas:d"] {
        let script = format!("offcopy sync s {name}; offcopy cmp {name} s; cat {name}/f");
        assert_eq!(shell.ok(&script), "x\n");
    }
}

#[test]
fn a_new_name_that_could_mean_a_host_gets_one_warning_with_both_spellings() {
    let shell = Shell::new();
    let done = shell.run("mkdir s; offcopy sync s nas:d && offcopy sync s nas:d && test -d nas:d");
    let warning = "offcopy sync: warning: nas:d is taken as the local name ./nas:d; a path on a \
                   host is written 'nas:~/d'\n";
    assert_eq!((done.status, &*done.stderr), (Some(0), warning));
}
