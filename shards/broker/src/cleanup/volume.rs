//! How full a file system is, and the hour of the day. These calls block.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Volume {
    pub device: u64,
    pub used_bytes: u64,
    /// Without the blocks that only root may use, as `df` counts.
    pub free_bytes: u64,
}

impl Volume {
    #[cfg_attr(test, expect(dead_code, reason = "the simulation has no volumes"))]
    pub fn of(folder: &Path) -> io::Result<Self> {
        let space = rustix::fs::statvfs(folder)?;
        Ok(Self {
            device: folder.metadata()?.dev(),
            used_bytes: space.f_blocks.saturating_sub(space.f_bfree) * space.f_frsize,
            free_bytes: space.f_bavail * space.f_frsize,
        })
    }

    /// What must be freed to bring the use down to `percent`.
    pub fn bytes_over(&self, percent: u8) -> u64 {
        let allowed = u128::from(self.used_bytes + self.free_bytes) * u128::from(percent) / 100;
        self.used_bytes.saturating_sub(allowed as u64)
    }

    pub fn used_percent(&self) -> u64 {
        (u128::from(self.used_bytes) * 100).div_ceil(u128::from(self.used_bytes + self.free_bytes).max(1))
            as u64
    }
}

/// By the machine's time zone, as upstream reads `deleteWhen`.
pub(crate) fn local_hour(now_ms: i64) -> Option<u8> {
    let seconds = (now_ms / 1000) as libc::time_t;
    let mut time = std::mem::MaybeUninit::<libc::tm>::uninit();
    // SAFETY: both pointers are valid for the call, which returns the second once it has filled it, or null.
    // It reads the environment, which this process never changes.
    let time = unsafe { libc::localtime_r(&raw const seconds, time.as_mut_ptr()).as_ref() }?;
    Some(time.tm_hour as u8)
}
