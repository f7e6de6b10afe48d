use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use rmq_engine::catalog::BuiltInTopic;
use rmq_store::disk::BLOCK_BYTES;
use rmq_store::{Flush, LogId, Options, StoreId};
use rmq_wire::body::{PERM_INHERIT, PERM_READ, PERM_WRITE, TopicConfig};
use rmq_wire::name;

// The simulation has smaller values, so that it reaches them.
const CATALOG_SEGMENT_BYTES: u64 = if cfg!(test) { 32 << 10 } else { 4 << 20 };
const STATE_KEYS_MIN: usize = if cfg!(test) { 256 } else { 1 << 19 };
const SPARE_BYTES_PER_STATE_KEY: usize = 512;
const SPARE_BYTES_PER_FILTER_LEVEL: usize = 2048;
const TIMER_WINDOW_MIN: usize = if cfg!(test) { 2 } else { 4 << 10 };
const SEGMENT_ENTRIES_MIN: usize = if cfg!(test) { 16 } else { 4 << 10 };

const CATALOG_CACHE_BYTES: usize = 256 << 10;
/// Seconds of traffic at full speed. More would mostly hold what every consumer has read.
const LOG_CACHE_BYTES_MAX: usize = 1 << 30;
const BACKLOG_CACHE_BYTES_MAX: usize = 256 << 20;
const INDEX_CACHE_BYTES_MAX: usize = 128 << 20;
const MEMORY_SEGMENTS_MIN: u64 = 6;
/// Room for the catalog at its limits. It takes only what it uses.
pub(crate) const CATALOG_MEMORY_BYTES: u64 = 8 << 30;

#[derive(Clone, Debug)]
pub struct Settings {
    /// From 1 to 255 CPUs, which may repeat.
    pub cores: Vec<usize>,
    pub cluster_name: String,
    pub broker_name: String,
    /// The address that records and message ids carry.
    pub store_host: SocketAddr,
    pub tuning: crate::Tuning,
    pub region_id: String,
    pub trace_on: bool,
    pub store_replies: bool,

    pub cluster_topic: bool,
    pub broker_topic: bool,
    pub trace_topic: Option<String>,

    pub store_root: PathBuf,
    /// Where the shards live, if not under `store_root`.
    pub commit_log_roots: Vec<PathBuf>,
    /// No file is touched, and nothing outlives the process.
    pub in_memory: bool,
    pub retention: RetentionSettings,
    pub security: crate::SecuritySettings,
    pub sensitive: crate::SensitiveSettings,
    pub standby: crate::StandbySettings,
    /// At least 1 MiB, and twice `message_bytes_max`.
    pub segment_bytes: u64,
    pub flush: Flush,
    /// After this long, a send is told that its outcome is unknown.
    pub flush_timeout: Duration,
    /// The least time between a device's small synced writes, while several sends wait.
    pub sync_spacing: Duration,
    /// How long a core spins before it sleeps.
    pub busy_poll: Duration,
    pub message_bytes_max: usize,
    pub memory_budget_bytes: usize,
    /// All that the process may use. Offsets, sessions and the catalog live in what the budget leaves of it.
    pub memory_limit_bytes: usize,
    pub heartbeat_timeout: Duration,
}

/// Percentages are of a shard's file system.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RetentionSettings {
    /// Between clean-ups.
    pub period: Duration,
    /// How long a message may stay on the disk past its topic's own time.
    pub erase_delay: Duration,
    pub archive: Option<PathBuf>,
    /// Past either of these, the oldest segments go, expired or not. The bytes are of all sealed segments.
    pub bytes_max: Option<u64>,
    pub force_percent: Option<u8>,
    /// Past either of these, sends are refused.
    pub refuse_percent: u8,
    pub free_bytes_min: u64,
    /// Without it, compacted topics keep every message.
    pub compaction: Option<crate::CompactionSettings>,
}

/// One shard's part of a store in memory.
pub(crate) struct MemoryStore {
    pub capacity_bytes: u64,
    /// What it keeps of sealed segments. The rest is room for those that fill while the oldest are dropped.
    pub sealed_bytes: u64,
}

impl Settings {
    /// One core's part of the memory budget for requests and replies.
    pub fn network_bytes_per_core(&self) -> usize {
        self.memory_budget_bytes / 4 / self.cores.len()
    }

    /// How many consumer offsets a shard keeps, at about 64 bytes each.
    pub(crate) fn state_keys_per_shard(&self) -> usize {
        self.state_count(SPARE_BYTES_PER_STATE_KEY)
    }

    /// How many levels of MQTT filters with wildcards the broker keeps.
    pub(crate) fn mqtt_filter_levels_max(&self) -> usize {
        self.state_count(SPARE_BYTES_PER_FILTER_LEVEL)
    }

    /// The limit on a shard's MQTT sessions, on its retained messages, and on a core's subscriptions.
    pub(crate) fn mqtt_bytes_max(&self) -> usize {
        self.mqtt_filter_levels_max() * 128
    }

    pub(crate) fn catalog_bytes_max(&self) -> usize {
        self.spare_bytes().max(self.memory_budget_bytes) / 3
    }

    /// One for each KiB of a core's budget. A small budget gets more, if each has `bytes_each` beyond the budget.
    fn state_count(&self, bytes_each: usize) -> usize {
        let [budget, spare] =
            [self.memory_budget_bytes, self.spare_bytes()].map(|bytes| bytes / self.cores.len());
        (budget >> 10).max(STATE_KEYS_MIN.min(spare / bytes_each))
    }

    fn spare_bytes(&self) -> usize {
        self.memory_limit_bytes.saturating_sub(self.memory_budget_bytes)
    }

    /// How many timers a shard has in memory, at about 64 bytes each.
    pub(crate) fn timer_window_count(&self) -> usize {
        (self.memory_budget_bytes / self.cores.len() / 32 / 64).clamp(TIMER_WINDOW_MIN, 1 << 20)
    }

    /// How many popped messages a shard keeps track of, at about 128 bytes each.
    pub(crate) fn leases_per_shard(&self) -> usize {
        self.state_keys_per_shard() / 4
    }

    pub(crate) fn catalog_options(&self, store: StoreId, create: bool) -> Options {
        Options {
            store,
            log: LogId::CATALOG,
            create,
            // Shards refer to the catalog's ids, so it must never lose a tail that they keep.
            flush: Flush::Sync,
            segment_bytes: CATALOG_SEGMENT_BYTES,
            segment_entries_max: usize::MAX,
            log_cache_bytes: CATALOG_CACHE_BYTES,
            index_cache_bytes: 0,
            backlog_cache_bytes: 0,
        }
    }

    pub(crate) fn shard_options(
        &self,
        store: StoreId,
        log: LogId,
        create: bool,
        shard_count: usize,
    ) -> Options {
        let share = self.memory_budget_bytes / shard_count;
        let options = Options {
            store,
            log,
            create,
            flush: self.flush,
            segment_bytes: self.shard_segment_bytes(),
            // An entry takes 32 bytes, and up to four times that while lists grow and a segment is sealed.
            segment_entries_max: (share / 8 / 128).clamp(SEGMENT_ENTRIES_MIN, 512 << 10),
            log_cache_bytes: (share / 4).min(LOG_CACHE_BYTES_MAX),
            index_cache_bytes: (share / 8).min(INDEX_CACHE_BYTES_MAX),
            backlog_cache_bytes: (share / 8).min(BACKLOG_CACHE_BYTES_MAX),
        };
        if !self.in_memory {
            return options;
        }
        // The caches give their memory to the store itself.
        Options {
            flush: Flush::Async { interval: Duration::from_secs(1) },
            log_cache_bytes: options.log_cache_bytes / 16,
            index_cache_bytes: options.index_cache_bytes / 2,
            backlog_cache_bytes: options.backlog_cache_bytes / 8,
            ..options
        }
    }

    pub(crate) fn memory_store(&self, shard_count: usize) -> MemoryStore {
        let segment_bytes = self.shard_segment_bytes();
        let capacity_bytes =
            ((self.memory_budget_bytes / 2 / shard_count) as u64).max(MEMORY_SEGMENTS_MIN * segment_bytes);
        MemoryStore {
            capacity_bytes,
            sealed_bytes: (capacity_bytes - 4 * segment_bytes).min(capacity_bytes / 4 * 3),
        }
    }

    fn shard_segment_bytes(&self) -> u64 {
        let in_memory = (self.memory_budget_bytes / 2 / self.cores.len() / 16)
            .max(2 * self.message_bytes_max)
            .max(1 << 20);
        let bytes =
            if self.in_memory { self.segment_bytes.min(in_memory as u64) } else { self.segment_bytes };
        bytes.next_multiple_of(BLOCK_BYTES)
    }

    /// The most that one send may add to a log. Each message of a batch grows by its header.
    pub(crate) fn send_bytes_max(&self) -> usize {
        Options::append_bytes_max(self.shard_segment_bytes()).min(2 * self.message_bytes_max + (64 << 10))
    }

    /// The topic from which those that senders create inherit.
    pub(crate) fn template_topic(&self) -> BuiltInTopic {
        let (tunables, perm) = (self.tuning.get(), PERM_READ | PERM_WRITE | PERM_INHERIT);
        let config = TopicConfig::new(name::AUTO_CREATE_TEMPLATE, tunables.default_topic_queues);
        BuiltInTopic { config: TopicConfig { perm, ..config }, enabled: tunables.auto_create_topics }
    }

    /// The topics whose routes clients and tools count on.
    pub(crate) fn built_in_topics(&self) -> Vec<BuiltInTopic> {
        let open = PERM_READ | PERM_WRITE;
        let topic = |name: &str, queues, perm, enabled| BuiltInTopic {
            config: TopicConfig { perm, ..TopicConfig::new(name, queues) },
            enabled,
        };
        let template_perm = |usable| if usable { open | PERM_INHERIT } else { PERM_INHERIT };
        let mut topics = vec![
            self.template_topic(),
            topic(&self.cluster_name, 16, template_perm(self.cluster_topic), true),
            topic(&self.broker_name, 1, template_perm(self.broker_topic), true),
            topic("BenchmarkTest", 1024, open, true),
            topic(&format!("{}_REPLY_TOPIC", self.cluster_name), 1, open, true),
        ];
        topics.extend(self.trace_topic.iter().map(|name| topic(name, 1, open, true)));
        topics
    }
}
