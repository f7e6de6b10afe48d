//! A child process whose output is kept, and which never outlives its test.

use std::ffi::OsString;
use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{wait_for, wait_until};

/// This build's, unless the variable names another, such as an optimized one.
pub fn binary() -> OsString {
    std::env::var_os("NEMESIS_BINARY").unwrap_or(env!("CARGO_BIN_EXE_rmq-shard").into())
}

/// The binary under test, shielded from the caller's own RocketMQ environment.
pub fn rmq_shard() -> Command {
    let mut command = Command::new(binary());
    command
        .env_remove("NAMESRV_ADDR")
        .env_remove("RUST_LOG")
        .env_remove("RMQ_SHARD_LOG_FORMAT")
        .env("NO_COLOR", "1");
    command
}

/// What a process left behind.
#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command that must end by itself.
pub fn run(command: &mut Command) -> Finished {
    Process::spawn(command).wait()
}

/// Runs a start that must be refused, and returns the explanation on stderr.
#[track_caller]
pub fn run_refused(command: &mut Command) -> String {
    let Finished { status, stderr, .. } = run(command);
    assert!(status.code().is_some_and(|code| code != 0), "expected a refusal, got {status}:\n{stderr}");
    assert!(!stderr.contains("panicked"), "a refusal is an error message, not a panic:\n{stderr}");
    stderr
}

pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self { child, stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that the process has written to stdout so far.
    pub fn stdout(&self) -> String {
        read_lossy(&self.stdout)
    }

    /// All that the process has written to stderr so far.
    pub fn stderr(&self) -> String {
        read_lossy(&self.stderr)
    }

    /// `None` while the process runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once reaped, the id may be another process's.
        if self.exit_status().is_none() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// Waits until the server has logged `line`.
    pub fn await_ready(&mut self, line: &str) {
        wait_until("the ready line", || {
            assert_eq!(self.exit_status(), None, "the server exited during its start");
            self.stderr().contains(line)
        });
    }

    /// Ends a server that must still be running, and must not have panicked.
    pub fn stop_with(mut self, signal: Signal) -> ExitStatus {
        assert_eq!(self.exit_status(), None, "the server exited by itself");
        self.signal(signal);
        let Finished { status, stderr, .. } = self.wait();
        assert!(!stderr.contains("panicked"), "a thread of the server panicked");
        status
    }

    pub fn wait(&mut self) -> Finished {
        let status = wait_for("the process to exit", || self.exit_status());
        Finished { status, stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("---- output of process {} ----\n{}{}", self.id(), self.stdout(), self.stderr());
        }
    }
}

fn read_lossy(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

/// One of the sizes in a running process's `/proc/.../status`, such as `RssAnon`.
pub fn memory_bytes(pid: u32, name: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status_field(&status, name).trim_end_matches(" kB").parse::<usize>().unwrap() * 1024
}

pub fn open_file_count(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

/// The value of one `Name: value` line in a `/proc/.../status` file.
pub fn status_field<'a>(status: &'a str, name: &str) -> &'a str {
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.unwrap_or_else(|| panic!("no {name} in:\n{status}")).trim()
}
