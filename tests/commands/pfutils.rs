//! The command line of pfutils.

use crate::Shell;

#[test]
fn cp_merges_the_contents_of_the_source_into_the_destination() {
    let shell = Shell::new();
    shell.ok(
        "mkdir -p src/d dst; echo new > src/f; echo old > dst/f; touch dst/extra; ln -s d src/l",
    );
    shell.ok(
        "pfutils cp -r -j 4 -c 20 src dst; pfutils cp -r --num-workers=2 --chunksize 0 src/ new",
    );
    assert_eq!(shell.ok("ls dst; cat dst/f; readlink dst/l"), "d\nextra\nf\nl\nnew\nd\n");
    assert_eq!(shell.ok("pfutils cp --chunk-size 5 dst/extra new/d; ls new/d"), "extra\n");
}

#[test]
fn a_failure_is_never_a_success() {
    let shell = Shell::new();
    shell.ok("mkdir d; touch f");
    for script in ["pfutils cp d e", "pfutils cp -r missing e", "pfutils rm -y missing f"] {
        assert_eq!(shell.run(script).status, Some(1), "{script}");
    }
    assert_eq!(shell.ok("ls"), "d\n");
}

#[test]
fn rm_asks_once_and_takes_silence_for_no() {
    let shell = Shell::new();
    shell.ok("mkdir -p d/e kept; touch kept/f; ln -s ../kept d/l");
    for (answer, left) in [("", "d\nkept\n"), ("n", "d\nkept\n"), ("y", "kept\n")] {
        let done = shell.run(&format!("printf '{answer}' | pfutils rm -r d && ls"));
        assert_eq!((&*done.stdout, done.stderr.matches("[y/N]").count()), (left, 1));
    }
    assert_eq!(shell.ok("ls kept; pfutils rm -ry kept; ls"), "f\n");
}
