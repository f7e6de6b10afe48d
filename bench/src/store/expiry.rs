//! Old messages that are made to expire in portions, and a watch on the files that hold them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{filling, messages_in};
use crate::harness::broker::Broker;
use crate::interrupt;
use crate::load::admin::Admin;
use crate::load::{self, Target};

pub const SETTINGS: [&str; 2] = ["logFlushInterval=100", "messageEraseDelay=0"];
pub const LOOK_PERIOD: Duration = Duration::from_millis(100);
/// Of a portion's bytes. The rest belong to a topic that has its segments to itself.
const MIXED_SHARE: f64 = 0.7;
/// The expired bytes are known only roughly, so retention counts as done at this share of them.
const DONE_SHARE: f64 = 0.95;
const STILL: Duration = Duration::from_secs(1);
const STALLED: Duration = Duration::from_secs(15);

/// Each portion is two interleaved topics, of which one expires so that their segments are rewritten, and then
/// a third topic, whose segments can be dropped whole.
pub struct OldData {
    /// The topics that expire, by portion.
    portions: Vec<[Target; 2]>,
    expiring_bytes: f64,
    /// The names that the store's files had once the old data was in. Later segments are not watched,
    /// since they grow while these shrink.
    stems: HashSet<PathBuf>,
}

/// A portion that has been told to expire.
pub struct Expiry<'a> {
    old: &'a OldData,
    broker: &'a Broker,
    bytes_before: u64,
}

/// The path without any extension, which a segment shares with its index and its rewritten forms.
fn stem(path: &Path) -> PathBuf {
    path.with_file_name(path.file_prefix().unwrap_or_default())
}

impl OldData {
    pub fn store(broker: &Broker, portions: usize, portion_bytes: f64) -> Result<Self> {
        let fill = |topic, topics, bytes| {
            let target = Target { topic, topics: Some(topics), ..broker.target.clone() };
            load::send(&target, &filling(messages_in(bytes, &target, 1024)), "storing old messages")?
                .sound()?;
            Ok(target.part(0))
        };
        let portion = |number| -> Result<[Target; 2]> {
            let mixed: Result<Target> = fill(format!("Mixed{number}-"), 2, portion_bytes * MIXED_SHARE);
            Ok([mixed?, fill(format!("Alone{number}-"), 1, portion_bytes * (1.0 - MIXED_SHARE))?])
        };
        // A broker that cannot do this should say so before it is filled.
        let trial = Target { topic: "Empty".into(), ..broker.target.clone() };
        expire(&trial)?;
        Ok(Self {
            portions: (0..portions).map(portion).collect::<Result<_>>()?,
            expiring_bytes: portion_bytes * (1.0 - MIXED_SHARE / 2.0),
            stems: broker.files().iter().map(|file| stem(&file.path)).collect(),
        })
    }

    pub fn expire<'a>(&'a self, broker: &'a Broker, portion: usize) -> Result<Expiry<'a>> {
        let bytes_before = self.bytes(broker);
        self.portions[portion].iter().try_for_each(expire)?;
        Ok(Expiry { old: self, broker, bytes_before })
    }

    fn bytes(&self, broker: &Broker) -> u64 {
        let files = broker.files().into_iter().filter(|file| self.stems.contains(&stem(&file.path)));
        files.map(|file| file.allocated_bytes).sum()
    }
}

fn expire(topic: &Target) -> Result<()> {
    Admin::connect(topic.address)?.put_topic(topic, "+reserve.time=1s")
}

impl Expiry<'_> {
    pub fn freed_bytes(&self) -> u64 {
        self.bytes_before.saturating_sub(self.old.bytes(self.broker))
    }

    pub fn is_done_at(&self, freed_bytes: u64) -> bool {
        freed_bytes as f64 >= self.old.expiring_bytes * DONE_SHARE
    }

    /// Waits until the expired messages are gone and the files have stopped changing.
    pub fn finish(self) -> Result<()> {
        let (mut bytes, mut changed) = (self.old.bytes(self.broker), Instant::now());
        loop {
            interrupt::check()?;
            std::thread::sleep(LOOK_PERIOD);
            let now = self.old.bytes(self.broker);
            if now != bytes {
                (bytes, changed) = (now, Instant::now());
            }
            let freed_bytes = self.bytes_before.saturating_sub(bytes);
            if self.is_done_at(freed_bytes) && changed.elapsed() >= STILL {
                return Ok(());
            }
            ensure!(
                changed.elapsed() < STALLED,
                "retention stopped after freeing {:.0} MB of the {:.0} MB that had expired",
                freed_bytes as f64 / 1e6,
                self.old.expiring_bytes / 1e6
            );
        }
    }
}
