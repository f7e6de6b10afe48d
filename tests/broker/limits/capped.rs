//! A broker with default settings for memory, on a machine that seems to have little.

use std::fs;
use std::ops::Deref;
use std::path::PathBuf;

use rmq_wire::frame::Encoding;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::MIB;
use crate::remoting::{Connection, connect, start_with_topic};
use crate::support::broker::Broker;

pub struct Capped {
    broker: Broker,
    cap_bytes: usize,
    peak_bytes: usize,
    /// It can be removed only after the broker.
    cgroup: Option<Cgroup>,
}

impl Capped {
    /// With two shards and MQTT. In a cgroup the kernel kills a broker that passes the cap.
    pub fn start(cap_mib: usize, adjust: impl FnOnce(Broker) -> Broker) -> (Self, Connection) {
        let files = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files }).unwrap();
        let (cap_bytes, broker) = (cap_mib * MIB, Broker::new(2).with_mqtt().set("syncFlushTimeout", 60_000));
        // One connection may idle for minutes while others are at work.
        let broker = broker.set("serverChannelMaxIdleTimeSeconds", 0);
        let cgroup = Cgroup::new(cap_bytes);
        let broker = match &cgroup {
            Some(cgroup) => broker.launched_by(cgroup.launcher()),
            None => broker.set("memoryLimit", cap_bytes),
        };
        let capped = Self { broker: start_with_topic(adjust(broker)).0, cap_bytes, peak_bytes: 0, cgroup };
        let connection = capped.quick_connection();
        (capped, connection)
    }

    /// `kill -9`, and a start under the same cap.
    pub fn crash(&mut self) -> Connection {
        self.note_peak();
        self.broker.kill();
        self.broker.start();
        self.quick_connection()
    }

    /// Binary headers are much the quicker in a debug build.
    fn quick_connection(&self) -> Connection {
        let mut connection = connect(&self.broker);
        connection.encoding = Encoding::Binary;
        connection
    }

    fn note_peak(&mut self) {
        self.broker.assert_running();
        self.peak_bytes = self.peak_bytes.max(self.broker.peak_rss_bytes());
    }

    /// Fails if the broker has grown by more than `bytes_max` beyond its peak so far.
    #[track_caller]
    pub fn assert_cheap(&mut self, what: &str, bytes_max: usize, work: impl FnOnce(&Broker)) {
        let before = self.broker.peak_rss_bytes();
        work(&self.broker);
        let growth = self.broker.peak_rss_bytes().saturating_sub(before);
        assert!(growth <= bytes_max, "{what} cost the broker {} MiB", growth / MIB);
    }
}

impl Deref for Capped {
    type Target = Broker;

    fn deref(&self) -> &Broker {
        &self.broker
    }
}

impl Drop for Capped {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        self.note_peak();
        let kind =
            if self.cgroup.is_some() { "cgroup" } else { "memoryLimit, since no cgroup can be made here" };
        println!("a peak of {} MiB under {} MiB of {kind}", self.peak_bytes / MIB, self.cap_bytes / MIB);
        assert!(self.peak_bytes < self.cap_bytes);
    }
}

/// A child of this process's own memory cgroup, so that any limit on that still holds.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new(bytes: usize) -> Option<Self> {
        fs::read_to_string("/proc/self/cgroup").unwrap().lines().find_map(|line| {
            let (mount, file, own) = match line.split_once(':')?.1.split_once(':')? {
                ("memory", own) => ("/memory", "memory.limit_in_bytes", own),
                ("", own) => ("", "memory.max", own),
                _ => return None,
            };
            let parent = PathBuf::from(format!("/sys/fs/cgroup{mount}{own}"));
            let folder = parent.join(format!("rmq-shard-test-{}", fastrand::u64(..)));
            parent.join(file).exists().then(|| fs::create_dir(&folder))?.ok()?;
            let cgroup = Self(folder);
            fs::write(cgroup.0.join(file), bytes.to_string()).ok().map(|()| cgroup)
        })
    }

    fn launcher(&self) -> Vec<String> {
        let members = self.0.join("cgroup.procs").display().to_string();
        vec!["sh".into(), "-c".into(), r#"echo $$ > "$0" && exec "$@""#.into(), members]
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
