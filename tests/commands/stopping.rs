//! What a signal does, whatever the job is waiting for.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{OFFCOPY, Shell};

fn command(shell: &Shell, words: &str) -> Command {
    let mut command = Command::new(OFFCOPY);
    command.args(words.split(' ')).current_dir(shell.path(""));
    command
}

/// The deadline only turns a hang into a failure.
fn wait_until(job: &mut Child, mut holds: impl FnMut(&mut Child) -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds(job) {
        if Instant::now() > deadline {
            job.kill().unwrap();
            panic!("the job hangs");
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn terminate(job: &mut Child) {
    kill_process(Pid::from_child(job), Signal::TERM).unwrap();
    wait_until(job, |job| job.try_wait().unwrap().is_some());
    assert_eq!(job.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
}

fn full_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
    while writer.write(&[0; 4096]).is_ok() {}
    fcntl_setfl(&writer, OFlags::empty()).unwrap();
    (reader, writer)
}

#[test]
fn a_signal_ends_a_job_whose_output_is_not_read() {
    for words in ["cp -rv -j8 s d", "sync -v --json --stats s d", "cp -r --stats s d"] {
        let shell = Shell::new();
        shell.ok("mkdir s; cd s; touch $(seq -f a-rather-long-name-%g 1000)");
        let (_reader, writer) = full_pipe();
        let mut command = command(&shell, words);
        let mut job = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        wait_until(&mut job, |_| shell.path("d").exists());
        terminate(&mut job);
    }
}

#[test]
fn a_signal_ends_the_wait_for_an_answer() {
    let shell = Shell::new();
    shell.ok("touch f");
    let mut command = command(&shell, "rm -i f");
    let mut job = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (_stdin, mut stderr) = (job.stdin.take(), job.stderr.take().unwrap());
    stderr.read_exact(&mut [0]).unwrap();
    terminate(&mut job);
    let said = std::io::read_to_string(stderr).unwrap();
    assert!(said.ends_with("offcopy rm: interrupted\n") && shell.path("f").exists(), "{said}");
}

#[test]
fn an_interrupted_job_says_so_in_words_and_in_json() {
    for verb in ["sync", "cp -r"] {
        let shell = Shell::new();
        shell.ok("mkdir s; head -c 1000000 /dev/urandom | tee s/1 s/2 > s/3");
        let words = format!("{verb} --stats --json --reflink=never --bwlimit=1 s d");
        let mut command = command(&shell, &words);
        let mut job = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        wait_until(&mut job, |_| shell.path("d").read_dir().is_ok_and(|names| names.count() > 0));
        terminate(&mut job);
        let output = job.wait_with_output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(said.contains(": interrupted after 0 files; "), "{said}");
        assert!(said.contains(" and 0 errors; interrupted\n"), "{said}");
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["stopped"]["reason"], "interrupted");
    }
}
