//! Child processes and scratch folders that go away when they are dropped.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::interrupt;
use crate::load::admin::Admin;
use crate::report::printable;

pub const LAUNCH_MAX: Duration = Duration::from_secs(180);
/// The file in a server's folder that takes its output.
pub const OUTPUT: &str = "output.log";

pub fn cpu_set(cores: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    set
}

/// Moves this thread, and those that it starts from now on.
pub fn pin_thread(core: usize) -> Result<()> {
    Ok(sched_setaffinity(None, &cpu_set(&[core]))?)
}

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// A port that is free along with its neighbours, which serve as the broker's other ports.
/// It lies below the ephemeral range, where polling it could connect a socket to itself.
pub fn free_port() -> Result<u16> {
    let is_free = |port: &u16| (port - 2..=port + 3).all(|port| TcpListener::bind(loopback(port)).is_ok());
    (0..100).map(|_| fastrand::u16(12_000..32_000)).find(is_free).context("found no free port on loopback")
}

pub fn grpc_port(listen_port: u16) -> u16 {
    listen_port - 1
}

pub fn ha_port(listen_port: u16) -> u16 {
    listen_port + 1
}

pub fn http_port(listen_port: u16) -> u16 {
    listen_port + 3
}

/// The file also binds the server to loopback.
pub fn write_properties(home: &Path, properties: &str) -> Result<PathBuf> {
    let path = home.join("server.properties");
    fs::write(&path, format!("bindAddress=127.0.0.1\n{properties}\n"))?;
    Ok(path)
}

pub struct Scratch {
    path: PathBuf,
    parent: File,
}

impl Scratch {
    pub fn create(parent: &Path) -> Result<Self> {
        let path = parent.join(format!("bench-data-{:08x}", fastrand::u32(..)));
        let failed = || format!("cannot create a folder in {parent:?}; name another with --data");
        let parent = File::open(parent).with_context(failed)?;
        fs::create_dir(&path).with_context(failed)?;
        Ok(Self { path, parent })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Keeps the file system's tidying out of the next measurement.
    pub fn settle(&self) {
        let _ = rustix::fs::syncfs(&self.parent);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.path) {
            eprintln!("rmq-bench: cannot delete {:?}: {error}", self.path);
        }
        self.settle();
    }
}

pub struct Server {
    child: Child,
    log: PathBuf,
    spawned: Instant,
}

impl Server {
    /// Runs `command` on `cores`, with its output in `log`.
    pub fn spawn(mut command: Command, cores: &[usize], log: PathBuf) -> Result<Self> {
        let (output, cores) = (File::create(&log)?, cpu_set(cores));
        // With this variable, a broker would register with somebody's real name server.
        command.env_remove("NAMESRV_ADDR");
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
        // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
        unsafe {
            command.pre_exec(move || {
                set_parent_process_death_signal(Some(Signal::KILL))?;
                Ok(sched_setaffinity(None, &cores)?)
            });
        }
        let spawned = Instant::now();
        let child = command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))?;
        Ok(Self { child, log, spawned })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns the time from the launch to the first reply.
    pub fn await_answer(&mut self, address: SocketAddr) -> Result<Duration> {
        self.await_success(address, Admin::ping)
    }

    /// For a port that does not speak Remoting.
    pub fn await_listener(&mut self, address: SocketAddr) -> Result<Duration> {
        self.await_success(address, |_| Ok(()))
    }

    /// Asks every millisecond, and returns the time from the launch until `ask` succeeded.
    pub fn await_success(
        &mut self,
        address: SocketAddr,
        ask: impl Fn(&mut Admin) -> Result<()>,
    ) -> Result<Duration> {
        self.await_ok(|| ask(&mut Admin::connect(address)?))
    }

    /// The same for a question that makes its own connection.
    pub fn await_ok(&mut self, ask: impl Fn() -> Result<()>) -> Result<Duration> {
        while let Err(error) = ask() {
            interrupt::check()?;
            self.ensure_running()?;
            ensure!(self.spawned.elapsed() < LAUNCH_MAX, "{error:#}: {}", self.last_words());
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(self.spawned.elapsed())
    }

    /// Stops the process during `work`, so that its background threads leave the core to another.
    pub fn paused<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.signal(Signal::STOP)?;
        let outcome = work();
        self.signal(Signal::CONT)?;
        outcome
    }

    /// Returns at once.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Moves all its threads, and those that they start.
    pub fn move_to(&self, cores: &[usize]) -> Result<()> {
        // The second pass finds a thread that was started during the first.
        for _ in 0..2 {
            for task in fs::read_dir(format!("/proc/{}/task", self.pid()))? {
                let thread = task?.file_name().to_str().and_then(|id| Pid::from_raw(id.parse().ok()?));
                match sched_setaffinity(Some(thread.context("a thread has no id")?), &cpu_set(cores)) {
                    Ok(()) | Err(rustix::io::Errno::SRCH) => {}
                    Err(error) => return Err(error).context("cannot move a server to another core"),
                }
            }
        }
        Ok(())
    }

    /// Sends `SIGKILL`, and waits for the end.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            None => Ok(()),
            Some(status) => bail!("the server ended ({status}): {}", self.last_words()),
        }
    }

    pub fn last_words(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<&str> = log.lines().collect();
        printable(&lines[lines.len().saturating_sub(6)..].join(" / "))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Its data is about to be deleted, so there is nothing to stop cleanly for.
        self.kill();
    }
}

#[cfg(test)]
mod tests {
    use rustix::thread::sched_getaffinity;

    use super::*;

    #[test]
    fn a_running_server_can_be_confined_to_one_core() {
        let allowed = sched_getaffinity(None).unwrap();
        let cores: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        let mut command = Command::new("sleep");
        command.arg("600");
        let server = Server::spawn(command, &cores, "/dev/null".into()).unwrap();
        server.move_to(&cores[..1]).unwrap();
        assert_eq!(sched_getaffinity(Some(Pid::from_child(&server.child))).unwrap(), cpu_set(&cores[..1]));
    }
}
