//! The facts about this machine on which defaults depend.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::thread::{CpuSet, sched_getaffinity};

pub struct Machine {
    pub host_name: String,
    pub home: Option<PathBuf>,
    /// The cores in the process's affinity mask.
    pub cores: Vec<usize>,
    /// The smaller of RAM and the cgroup's limit.
    pub memory_bytes: u64,
    /// The address that other machines most likely reach.
    pub address: Option<IpAddr>,
}

impl Machine {
    pub fn probe() -> io::Result<Self> {
        let mask = sched_getaffinity(None)?;
        let system = rustix::system::sysinfo();
        let ram_bytes = system.totalram as u64 * u64::from(system.mem_unit);
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let limit_bytes = cgroup_limit(Path::new("/sys/fs/cgroup"), &membership);
        Ok(Self {
            host_name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            home: std::env::home_dir(),
            cores: (0..CpuSet::MAX_CPU).filter(|&core| mask.is_set(core)).collect(),
            memory_bytes: limit_bytes.map_or(ram_bytes, |limit| limit.min(ram_bytes)),
            address: best_address(&interface_addresses()),
        })
    }
}

/// The tightest memory limit on the process's cgroup or an ancestor, in either cgroup version.
fn cgroup_limit(mount: &Path, membership: &str) -> Option<u64> {
    let files = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (mount.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        Some(
            Path::new(group.trim_start_matches('/'))
                .ancestors()
                .map(move |group| root.join(group).join(file)),
        )
    });
    files.flatten().filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

/// Bridges come first, where they are least preferred: they are mostly a container runtime's.
fn interface_addresses() -> Vec<IpAddr> {
    let mut interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    interfaces
        .retain(|interface| interface.is_oper_up() && !interface.is_loopback() && !interface.is_link_local());
    interfaces
        .sort_by_key(|interface| !Path::new("/sys/class/net").join(&interface.name).join("bridge").exists());
    interfaces.iter().map(if_addrs::Interface::ip).collect()
}

/// As upstream chooses: the first public IPv4 address, else the last private one, else an IPv6 address.
fn best_address(addresses: &[IpAddr]) -> Option<IpAddr> {
    let public = addresses.iter().find(|ip| matches!(ip, IpAddr::V4(ip) if !ip.is_private()));
    public.or_else(|| addresses.iter().rfind(|ip| ip.is_ipv4())).or(addresses.first()).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_cgroup_limit_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("a/memory.max", "1000\n"),
            ("a/b/memory.max", "max\n"),
            ("a/b/c/memory.max", "2000\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
        ] {
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, limit).unwrap();
        }
        assert_eq!(cgroup_limit(mount.path(), "0::/a/b/c\n"), Some(1000));
        assert_eq!(cgroup_limit(mount.path(), "5:cpu:/a\n4:memory:/docker/x\n"), Some(500));
        assert_eq!(cgroup_limit(mount.path(), "0::/\n"), None);
    }

    #[test]
    fn a_public_ipv4_address_is_preferred() {
        let best = |list: &[&str]| {
            let addresses: Vec<_> = list.iter().map(|ip| ip.parse().unwrap()).collect();
            best_address(&addresses).map(|ip| ip.to_string())
        };
        assert_eq!(best(&["fd00::1", "10.0.0.1", "192.0.2.1", "10.0.0.2"]).unwrap(), "192.0.2.1");
        assert_eq!(best(&["fd00::1", "10.0.0.1", "10.0.0.2"]).unwrap(), "10.0.0.2");
        assert_eq!(best(&["fd00::1"]).unwrap(), "fd00::1");
        assert_eq!(best(&[]), None);
    }
}
