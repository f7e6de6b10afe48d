//! One `rmq-shard` process, with a folder for its configuration, its store and the log of all its starts.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::network::{Host, Network};
use crate::support::process::binary;
use crate::support::wait_for;

pub struct Server {
    pub name: String,
    folder: PathBuf,
    command: Command,
    process: Option<Child>,
    start_count: usize,
}

impl Server {
    /// Not yet started. The configuration must keep all data in `store`, under the working folder.
    pub fn new(network: &Network, host: Host, folder: PathBuf, args: &[&str], config: &str) -> Self {
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("conf"), config).unwrap();
        let mut command = Command::new(binary());
        command.args(args).args(["-c", "conf"]).current_dir(&folder);
        command.env("HOME", &folder).env("NO_COLOR", "1").env_remove("NAMESRV_ADDR");
        let name = folder.file_name().unwrap().to_string_lossy().into_owned();
        Self { name, command: network.on(host, &command), folder, process: None, start_count: 0 }
    }

    /// Starts or resumes the process, unless it runs.
    pub fn revive(&mut self) {
        if self.process.is_some() {
            return self.signal(Signal::CONT);
        }
        self.note("start");
        self.start_count += 1;
        let (stdout, stderr) = (self.log(), self.log());
        self.process = Some(self.command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap());
    }

    pub fn signal(&mut self, signal: Signal) {
        self.assert_no_exit();
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }

    /// Waits for the end that a signal brings.
    pub fn reap(&mut self) -> ExitStatus {
        let process = self.process.as_mut().unwrap();
        let status = wait_for(&format!("{} to exit", self.name), || process.try_wait().unwrap());
        self.process = None;
        self.note(&status.to_string());
        status
    }

    pub fn wipe(&mut self) {
        assert!(self.process.is_none());
        self.note("wiped");
        fs::remove_dir_all(self.store()).unwrap();
    }

    pub fn store(&self) -> PathBuf {
        self.folder.join("store")
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub fn start_count(&self) -> usize {
        self.start_count
    }

    pub fn assert_no_exit(&mut self) {
        let status = self.process.as_mut().and_then(|process| process.try_wait().unwrap());
        assert_eq!(status, None, "{} exited by itself", self.name);
    }

    pub fn assert_no_panic(&self) {
        let log = fs::read(self.folder.join("log")).unwrap();
        assert!(!String::from_utf8_lossy(&log).contains("panicked"), "a thread of {} panicked", self.name);
    }

    fn note(&self, text: &str) {
        writeln!(self.log(), "---- {text} ----").unwrap();
    }

    fn log(&self) -> File {
        File::options().create(true).append(true).open(self.folder.join("log")).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}
