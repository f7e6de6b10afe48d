//! What Linux says about this machine and its processes.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

pub fn own_cpu() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// User and system time of all the process's threads, living or not.
pub fn process_cpu(pid: u32) -> Result<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes only to its last argument.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    ensure!(is_read, "there is no process {pid}");
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// A line of the process's status file, such as `RssAnon`, in MiB.
pub fn process_mib(pid: u32, key: &str) -> Result<f64> {
    mib_in(&format!("/proc/{pid}/status"), key).with_context(|| format!("no {key} for process {pid}"))
}

/// What the process has moved from and to the disk, past the page cache.
#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Traffic {
    pub read_bytes: u64,
    pub written_bytes: u64,
}

impl Traffic {
    pub fn of(pid: u32) -> Result<Self> {
        let count = |key| {
            let value = value_in(&format!("/proc/{pid}/io"), key).and_then(|value| value.parse().ok());
            value.with_context(|| format!("no {key} for process {pid}"))
        };
        Ok(Self { read_bytes: count("read_bytes")?, written_bytes: count("write_bytes")? })
    }

    pub fn since(self, before: Self) -> Self {
        Self {
            read_bytes: self.read_bytes - before.read_bytes,
            written_bytes: self.written_bytes - before.written_bytes,
        }
    }
}

/// Of every kind, sockets included.
pub fn open_files(pid: u32) -> Result<usize> {
    Ok(entries(pid, "fd")?.count())
}

/// The open files that are an io_uring.
pub fn rings(pid: u32) -> Result<usize> {
    let files = entries(pid, "fd")?.flatten().filter_map(|entry| fs::read_link(entry.path()).ok());
    Ok(files.filter(|file| file.as_os_str() == "anon_inode:[io_uring]").count())
}

pub fn threads(pid: u32) -> Result<usize> {
    Ok(entries(pid, "task")?.count())
}

fn entries(pid: u32, folder: &str) -> Result<fs::ReadDir> {
    fs::read_dir(format!("/proc/{pid}/{folder}")).with_context(|| format!("there is no process {pid}"))
}

/// From now on this thread gives its core at once to any other that wants it.
pub fn give_way() -> Result<()> {
    // SAFETY: the call only reads the parameters, which outlive it.
    let status =
        unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &libc::sched_param { sched_priority: 0 }) };
    ensure!(status == 0, "cannot lower a thread's priority: {}", std::io::Error::last_os_error());
    Ok(())
}

fn mib_in(path: &str, key: &str) -> Option<f64> {
    Some(value_in(path, key)?.strip_suffix(" kB")?.parse::<f64>().ok()? / 1024.0)
}

fn value_in(path: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let (_, value) =
        text.lines().filter_map(|line| line.split_once(':')).find(|line| line.0.trim() == key)?;
    Some(value.trim().to_owned())
}

/// Brokers that are started afterwards inherit the limit.
pub fn raise_file_limit() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).context("cannot raise the file limit")
}

/// Hardware and kernel, with nothing that identifies the host.
pub fn describe() -> Vec<(String, String)> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let cores = cpuinfo.lines().filter(|line| line.starts_with("processor")).count();
    let model = value_in("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into());
    let kind = if cpuinfo.contains(" hypervisor") { ", virtual machine" } else { "" };
    let memory = mib_in("/proc/meminfo", "MemTotal").map(|mib| format!("{:.0} GiB", mib / 1024.0));
    let kernel =
        fs::read_to_string("/proc/sys/kernel/osrelease").map(|text| format!("Linux {}", text.trim()));
    vec![
        ("Processor".into(), format!("{model}, {cores} cores{kind}")),
        ("Memory".into(), memory.unwrap_or_else(|| "unknown".into())),
        ("Kernel".into(), kernel.unwrap_or_else(|_| "unknown".into())),
    ]
}

/// The type of the file system that holds the absolute `path`.
pub fn file_system(path: &Path) -> Option<String> {
    let mounts = fs::read_to_string("/proc/self/mounts").ok()?;
    let mounts = mounts.lines().filter_map(|line| {
        let mut words = line.split(' ').skip(1);
        Some((words.next()?.replace("\\040", " "), words.next()?))
    });
    let (_, kind) = mounts.filter(|mount| path.starts_with(&mount.0)).max_by_key(|mount| mount.0.len())?;
    Some(kind.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_has_the_cpu_time_of_its_threads_and_a_missing_one_is_an_error() {
        assert!(own_cpu() <= process_cpu(std::process::id()).unwrap());
        assert!(process_cpu(1 << 23).is_err());
    }
}
