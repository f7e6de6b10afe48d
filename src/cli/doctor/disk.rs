//! The store's folders. Each is tried with a file that has no name, so nothing is left or changed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{FallocateFlags, OFlags, fallocate, fcntl_setfl, statfs, statvfs};

use super::Finding;
use crate::config::Config;

pub const FILE_SYSTEM: &str = "file system";
pub const SYNC: &str = "sync";

const SYNCS_MAX: usize = 200;
const SYNC_TIME_MAX: Duration = Duration::from_secs(1);
const SLOW_MEDIAN: Duration = Duration::from_millis(5);
const SLOW_TAIL: Duration = Duration::from_millis(100);
const ELSEWHERE: &str = "put storePathRootDir and storePathCommitLog on a local ext4 or XFS volume";

/// By `statfs`'s magic number: the name, and what is wrong with it.
const FILE_SYSTEMS: &[(u32, &str, &str)] = &[
    (0xEF53, "ext4", ""),
    (0x5846_5342, "XFS", ""),
    (0x9123_683E, "Btrfs", ""),
    (0x2FC1_2FC1, "ZFS", ""),
    (0x0102_1994, "tmpfs", "it is in memory, and a reboot loses every message"),
    (0x8584_58F6, "ramfs", "it is in memory, and a reboot loses every message"),
    (0x794C_7630, "overlayfs", "the messages go with the container"),
    (0x6969, "NFS", "its syncs and locks depend on a server"),
    (0xFE53_4D42, "SMB", "its syncs and locks depend on a server"),
    (0x6573_5546, "FUSE", "its syncs may not reach a disk"),
];

#[repr(align(4096))]
struct Block([u8; 4096]);

pub fn check(config: &Config) -> Vec<Finding> {
    if config.in_memory {
        return [FILE_SYSTEM, SYNC]
            .map(|check| Finding::skip(check, "storeMsgTrue=false keeps nothing on a disk"))
            .into();
    }
    let folders = BTreeSet::from_iter(config.commit_log_roots.iter().chain([&config.store_root]));
    // Each shard has an open segment and the next.
    let needed =
        2 * config.segment_bytes * config.cores.len().div_ceil(config.commit_log_roots.len().max(1)) as u64;
    folders.into_iter().flat_map(|folder| check_folder(folder, needed)).collect()
}

fn check_folder(folder: &Path, needed_bytes: u64) -> [Finding; 2] {
    let finding = |found: &str| Finding::ok(FILE_SYSTEM, format!("{}: {found}", folder.display()));
    let unusable = |finding| [finding, Finding::skip(SYNC, "it needs a usable folder")];
    if let Some(evidence) = rmq_broker::apache_store_file(folder) {
        return unusable(finding(&format!("it holds Apache RocketMQ's store (found {})", evidence.display())).fail(
            "set storePathRootDir and storePathCommitLog to other folders; `rmq-shard import` carries its messages over",
        ));
    }
    let absolute = std::path::absolute(folder).unwrap_or_else(|_| folder.into());
    let existing = absolute.ancestors().find(|path| path.exists()).unwrap_or(folder);
    let file = match nameless_file(existing) {
        Ok(file) => file,
        Err(error) => {
            let found = format!("cannot write in {}: {error}", existing.display());
            return unusable(
                finding(&found)
                    .fail("give the broker's user that folder, or set storePathRootDir to another"),
            );
        }
    };
    let magic = statfs(existing).map_or(0, |system| system.f_type as u32);
    let (_, name, flaw) =
        FILE_SYSTEMS.iter().find(|known| known.0 == magic).unwrap_or(&(0, "a rare file system", ""));
    let free = statvfs(existing).map_or(0, |volume| volume.f_bavail.saturating_mul(volume.f_frsize));
    let facts = format!("{name} with {:.1} GiB free", free as f64 / f64::from(1 << 30));
    let more_room = "free some space, or use a larger volume";
    if let Err(error) = fallocate(&file, FallocateFlags::empty(), 0, 1 << 20) {
        let remedy = if error == rustix::io::Errno::NOSPC { more_room } else { ELSEWHERE };
        return unusable(finding(&format!("{facts}, which cannot reserve space: {error}")).fail(remedy));
    }
    let system = match fcntl_setfl(&file, OFlags::DIRECT) {
        _ if free < needed_bytes => {
            finding(&format!("{facts}, and the logs begin with {} MiB", needed_bytes >> 20)).fail(more_room)
        }
        _ if !flaw.is_empty() => finding(&format!("{facts}; {flaw}")).warn(ELSEWHERE),
        Err(error) => finding(&format!("{facts}, without direct I/O: {error}")).fail(ELSEWHERE),
        Ok(()) => finding(&format!("{facts}, and direct I/O")),
    };
    [system, syncs(folder, &file)]
}

fn nameless_file(folder: &Path) -> io::Result<File> {
    let path = folder.join(format!(".doctor-{:x}.tmp", fastrand::u64(..)));
    let file = File::options().write(true).create_new(true).custom_flags(libc::O_DSYNC).open(&path)?;
    fs::remove_file(path).map(|()| file)
}

/// Writes as the log does for a lone send: one block, over space that was written before.
fn syncs(folder: &Path, file: &File) -> Finding {
    let finding = |found: String| Finding::ok(SYNC, format!("{}: {found}", folder.display()));
    let (block, start, mut times) = (Box::new(Block([0x55; 4096])), Instant::now(), Vec::new());
    while times.len() < 2 || (times.len() <= SYNCS_MAX && start.elapsed() < SYNC_TIME_MAX) {
        let before = Instant::now();
        if let Err(error) = file.write_all_at(&block.0, 0) {
            return finding(format!("a synced write failed: {error}"))
                .fail("check the disk, and the kernel's log");
        }
        times.push(before.elapsed());
    }
    let times = &mut times[1..];
    times.sort();
    let (median, tail) = (times[times.len() / 2], times[(times.len() - 1) * 99 / 100]);
    let finding =
        finding(format!("p50 {median:.1?}, p99 {tail:.1?} over {} synced writes of 4 KiB", times.len()));
    if median > SLOW_MEDIAN || tail > SLOW_TAIL {
        return finding.warn(
            "every send waits for one, so use an SSD that nothing else loads; on a throttled volume try syncSpacingMicros=1000",
        );
    }
    finding
}
