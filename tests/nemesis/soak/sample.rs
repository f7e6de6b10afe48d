//! What the brokers hold at the end of a calm, and how long sends took during it.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use crate::cluster::BROKERS;
use crate::history::{self, Event, Outcome};
use crate::nemesis::Nemesis;
use crate::server::Server;
use crate::support::files::files_under;
use crate::support::process::{memory_bytes, open_file_count};

const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Copy, Default)]
pub struct Sample {
    pub at: Duration,
    pub nodes: [Node; 3],
    pub p50_ms: f64,
    pub p99_ms: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Node {
    pub is_master: bool,
    pub start_count: usize,
    /// Resident, without the pages of files.
    pub memory_mib: f64,
    pub open_files: f64,
    pub files: f64,
    pub disk_mib: f64,
}

impl Sample {
    pub const HEADING: &str = "For each broker: * if it is the master, its starts, MiB of memory, open files, \
        files on disk and their MiB.\n     s | starts memory open files  disk | starts memory open files  disk \
        | starts memory open files  disk | p50 ms  p99 ms  next fault";

    /// The calm's part of the history begins at the byte `start`.
    pub fn take(at: Duration, nemesis: &mut Nemesis, history: &Path, start: u64) -> Self {
        let (master, times) = (nemesis.master, send_times_ms(history, start));
        let nodes = BROKERS.map(|host| Node::of(nemesis.cluster.server(host), host == master));
        Self { at, nodes, p50_ms: quantile(times.clone(), 0.5), p99_ms: quantile(times, 0.99) }
    }
}

impl Node {
    fn of(server: &mut Server, is_master: bool) -> Self {
        server.assert_no_exit();
        let files = files_under(&server.store());
        let blocks: u64 =
            files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.blocks()).sum();
        Self {
            is_master,
            start_count: server.start_count(),
            memory_mib: memory_bytes(server.pid(), "RssAnon") as f64 / MIB,
            open_files: open_file_count(server.pid()) as f64,
            files: files.len() as f64,
            disk_mib: blocks as f64 * 512.0 / MIB,
        }
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:6} |", self.at.as_secs())?;
        for Node { is_master, start_count, memory_mib, open_files, files, disk_mib } in self.nodes {
            let role = if is_master { '*' } else { ' ' };
            write!(
                formatter,
                " {role}{start_count:5} {memory_mib:6.1} {open_files:4} {files:5} {disk_mib:5.0} |"
            )?;
        }
        write!(formatter, " {:6.2} {:7.2}", self.p50_ms, self.p99_ms)
    }
}

/// Of the plain sends that were acknowledged.
fn send_times_ms(history: &Path, start: u64) -> Vec<f64> {
    let (mut file, mut bytes) = (File::open(history).unwrap(), Vec::new());
    file.seek(SeekFrom::Start(start)).unwrap();
    file.read_to_end(&mut bytes).unwrap();
    // The clients go on writing, so both ends may be parts of lines.
    let text = String::from_utf8_lossy(&bytes);
    let whole = text.split_once('\n').and_then(|(_, rest)| rest.rsplit_once('\n')).unwrap_or_default().0;
    let sends = history::parse(whole).into_iter().filter(|entry| matches!(entry.event, Event::Send { .. }));
    let acknowledged = sends.filter(|send| send.outcome == Outcome::Ok);
    acknowledged.map(|send| (send.ended - send.began) as f64 / 1000.0).collect()
}

/// Infinite if there are no values.
pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get((values.len() as f64 * share) as usize).copied().unwrap_or(f64::INFINITY)
}
