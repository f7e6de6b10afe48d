//! What the kernel allows this process.

use rustix::process::{Resource, getrlimit};

use super::Finding;
use crate::listeners::{connections_max, files_reserved, raise_file_limit};

const MIB: u64 = 1 << 20;
/// Some kernels count a core's io_uring as locked memory.
const MEMLOCK_BYTES_PER_CORE: u64 = 64 << 10;
const CONNECTIONS_WANTED: usize = 10_000;

pub fn io_uring() -> Finding {
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    let finding = |found: String| Finding::ok("io_uring", format!("{found} on Linux {kernel}"));
    let version = Vec::from_iter(kernel.split(['.', '-']).take(2).map_while(|part| part.parse::<u32>().ok()));
    match rmq_broker::probe_io_uring() {
        Err(error) => {
            let cause = match error {
                rmq_broker::StartError::IoUring(cause) => cause.to_string(),
                other => other.to_string(),
            };
            finding(format!("not available ({cause})")).fail(
                "use Linux 5.11 or later and `sysctl kernel.io_uring_disabled=0`; in a container, use the seccomp \
                 profile conf/package/seccomp.json",
            )
        }
        Ok(()) if version < vec![5, 11] => finding("too old".into()).fail("use Linux 5.11 or later"),
        Ok(()) => finding("available".into()),
    }
}

pub fn memlock(core_count: usize) -> Finding {
    let Some(limit) = getrlimit(Resource::Memlock).current else {
        return Finding::ok("memlock", "unlimited");
    };
    let needed = MEMLOCK_BYTES_PER_CORE * core_count as u64;
    // The limit is shared by all processes of the user.
    let wanted = (2 * needed).next_multiple_of(8 * MIB);
    let finding = Finding::ok("memlock", format!("{} KiB may be locked", limit >> 10));
    let remedy = format!(
        "raise it to {} MiB: `ulimit -l {}`, LimitMEMLOCK= in a systemd unit, or `--ulimit memlock={wanted}` in Docker",
        wanted / MIB,
        wanted >> 10
    );
    match limit {
        _ if limit < needed => finding.fail(remedy),
        _ if limit < wanted => finding.warn(remedy),
        _ => finding,
    }
}

/// A broker raises its soft limit, so the hard one counts.
pub fn open_files(shard_count: usize) -> Finding {
    let limit = raise_file_limit();
    let (connections, _) = connections_max(limit, shard_count);
    let finding =
        Finding::ok("open files", format!("{limit}, which leaves room for {connections} connections"));
    let remedy = "raise the hard limit: `ulimit -n 1048576`, LimitNOFILE= in a systemd unit, or `--ulimit nofile=1048576` in Docker";
    match connections {
        _ if limit <= files_reserved(shard_count) => finding.fail(remedy),
        ..CONNECTIONS_WANTED => finding.warn(remedy),
        _ => finding,
    }
}
