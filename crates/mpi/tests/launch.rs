//! The program under Open MPI's launcher and without one. The lab tests the rest.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

const PROGRAM: &str = env!("CARGO_BIN_EXE_offcopy-mpi");

/// Runs a command with MPI kept to this machine.
fn attempt(directory: &Path, words: &[&str]) -> Output {
    let settings = [
        ("plm", "isolated"),
        ("pml", "ob1"),
        ("btl", "self,vader"),
        ("oob_tcp_if_include", "lo"),
        ("ess_singleton_isolated", "1"),
    ];
    let mut command = Command::new(words[0]);
    command.envs(settings.map(|(name, value)| (format!("OMPI_MCA_{name}"), value)));
    command.args(&words[1..]).current_dir(directory).output().unwrap()
}

/// The output of a command that must succeed.
fn run(directory: &Path, words: &[&str]) -> String {
    let done = attempt(directory, words);
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8(done.stdout).unwrap()
}

#[test]
fn without_a_launcher_it_is_a_team_of_one() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("a"), "data").unwrap();
    assert_eq!(run(directory.path(), &[PROGRAM, "cp", "-v", "a", "b"]), "'a' -> 'b'\n");
    assert_eq!(fs::read(directory.path().join("b")).unwrap(), b"data");
}

#[test]
fn tasks_that_mpi_has_not_connected_do_nothing() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("a"), "data").unwrap();
    let done = attempt(directory.path(), &["env", "SLURM_STEP_NUM_TASKS=4", PROGRAM, "rm", "a"]);
    assert!(String::from_utf8_lossy(&done.stderr).contains("has not connected them"));
    assert!(!done.status.success() && directory.path().join("a").exists());
}

#[test]
fn messages_too_long_for_mpi_to_buffer_go_both_ways() {
    let directory = tempfile::tempdir().unwrap();
    let source = directory.path().join("source");
    fs::create_dir(&source).unwrap();
    for number in 0..2000 {
        fs::write(source.join(format!("{number:0250}")), "").unwrap();
    }
    let launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "3"];
    let removed =
        run(directory.path(), &[&launcher[..], &[PROGRAM, "rm", "-rv", "source"]].concat());
    assert_eq!((removed.lines().count(), source.exists()), (2001, false));
}
