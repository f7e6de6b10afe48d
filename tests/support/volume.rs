//! A small real file system that only one test sees: ext4 on a loop device for root, and tmpfs for other users.
//!
//! It is mounted in a namespace of its own, so it is gone when its holder is, however the test ends.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::broker::Broker;

pub struct Volume {
    /// It lives until its standard input closes.
    holder: Child,
    folder: TempDir,
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

impl Volume {
    pub fn new(mebibytes: u64) -> Self {
        let folder =
            tempfile::Builder::new().prefix("volume-").tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (namespaces, mount) = if is_root() {
            (
                "-m",
                format!(
                    "truncate -s {mebibytes}M image && mkfs.ext4 -q -b 4096 -m 0 image && mount -o loop image mount"
                ),
            )
        } else {
            ("-rm", format!("mount -t tmpfs -o size={mebibytes}M none mount"))
        };
        let mut holder = Command::new("unshare")
            .args([namespaces, "sh", "-c", &format!("mkdir mount && {mount} && echo mounted && exec cat")])
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("unshare, from util-linux");
        let mut line = String::new();
        BufReader::new(holder.stdout.take().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(
            line, "mounted\n",
            "this test needs root with loop devices, or unprivileged user namespaces"
        );
        Self { holder, folder }
    }

    /// Puts the broker's store on the volume.
    pub fn host(&self, broker: Broker) -> Broker {
        let user = if is_root() { &[][..] } else { &["--user", "--preserve-credentials"] };
        let target = format!("--target={}", self.holder.id());
        let launcher =
            [&["nsenter", "--mount", &target], user].concat().into_iter().map(String::from).collect();
        broker.launched_by(launcher).set("storePathRootDir", self.folder.path().join("mount/store").display())
    }

    /// The way to the volume from outside its namespace.
    pub fn path(&self) -> PathBuf {
        format!(
            "/proc/{}/root{}/mount",
            self.holder.id(),
            self.folder.path().canonicalize().unwrap().display()
        )
        .into()
    }

    pub fn free_bytes(&self) -> u64 {
        let space = rustix::fs::statvfs(self.path()).unwrap();
        space.f_bavail * space.f_frsize
    }

    /// Takes all but about `bytes` of the free space with a foreign file.
    pub fn fill_leaving(&self, bytes: u64) {
        let mut file = File::options().create(true).append(true).open(self.path().join("foreign")).unwrap();
        while self.free_bytes() > bytes && file.write_all(&[1; 4096]).is_ok() {}
        file.sync_all().unwrap();
    }

    pub fn remove_foreign_file(&self) {
        fs::remove_file(self.path().join("foreign")).unwrap();
    }

    /// Holds up the broker's writes during `work`. Since tmpfs cannot be frozen, there the whole broker is paused.
    pub fn stalled<T>(&self, broker: &Broker, work: impl FnOnce() -> T) -> T {
        let (path, pid) = (self.path().display().to_string(), broker.pid());
        let (stall, resume) = match is_root() {
            true => (format!("fsfreeze -f {path}"), format!("fsfreeze -u {path}")),
            false => (format!("kill -STOP {pid}"), format!("kill -CONT {pid}")),
        };
        // The shell resumes when its input closes, so also if the test dies.
        let script = format!("{stall} && echo stalled && cat; {resume}");
        let mut shell = Command::new("sh")
            .args(["-c", &script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(shell.stdout.take().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "stalled\n");
        let outcome = work();
        assert!(shell.wait().unwrap().success());
        outcome
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        let _ = self.holder.wait();
    }
}
