//! Which server runs which workload.

use clap::builder::PossibleValuesParser;

use crate::harness::workload::Workload;

/// A server in one configuration.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub enum Subject {
    OursSync,
    OursAsync,
    OursBusyPoll,
    Limit,
    PeerAsync,
    PeerSync,
    OursLocal,
    OursCrossing,
    OursBesideIdle,
    OursCold,
    OursTwoShards,
    OursTwoCores,
}

impl Subject {
    pub const ALL: [Self; 12] = [
        Self::OursSync,
        Self::OursAsync,
        Self::OursBusyPoll,
        Self::Limit,
        Self::PeerAsync,
        Self::PeerSync,
        Self::OursLocal,
        Self::OursCrossing,
        Self::OursBesideIdle,
        Self::OursCold,
        Self::OursTwoShards,
        Self::OursTwoCores,
    ];

    /// A name and a title.
    pub fn label(self) -> (&'static str, &'static str) {
        match self {
            Self::OursSync => ("ours-sync", "rmq-shard SYNC_FLUSH"),
            Self::OursAsync => ("ours-async", "rmq-shard ASYNC_FLUSH"),
            Self::OursBusyPoll => ("ours-busy-poll", "rmq-shard ASYNC_FLUSH, busy poll"),
            Self::Limit => ("limit", "The limit, synced"),
            Self::PeerAsync => ("peer-async", "RocketMQ ASYNC_FLUSH"),
            Self::PeerSync => ("peer-sync", "RocketMQ SYNC_FLUSH"),
            Self::OursLocal => ("ours-local", "rmq-shard, no send crosses"),
            Self::OursCrossing => ("ours-crossing", "rmq-shard, every send crosses"),
            Self::OursBesideIdle => ("ours-beside-idle", "rmq-shard, 10,000 idle consumers"),
            Self::OursCold => ("ours-cold", "rmq-shard SYNC_FLUSH, cold caches"),
            Self::OursTwoShards => ("ours-two-shards", "rmq-shard, 2 shards on 1 core"),
            Self::OursTwoCores => ("ours-two-cores", "rmq-shard, 2 shards on 2 cores"),
        }
    }

    pub fn selectors() -> PossibleValuesParser {
        PossibleValuesParser::new(
            ["ours", "peer"].into_iter().chain(Self::ALL.map(|subject| subject.label().0)),
        )
    }

    /// Two settle no target, and run only if they are named in full.
    pub fn is_chosen(self, selectors: &[String]) -> bool {
        let name = self.label().0;
        match self {
            Self::OursTwoShards | Self::OursTwoCores => selectors.iter().any(|selector| selector == name),
            _ => selectors.is_empty() || selectors.iter().any(|selector| name.starts_with(selector)),
        }
    }

    pub fn is_peer(self) -> bool {
        matches!(self, Self::PeerAsync | Self::PeerSync)
    }

    pub fn is_ours(self) -> bool {
        !self.is_peer() && self != Self::Limit
    }

    pub fn shards(self) -> usize {
        match self {
            Self::OursLocal | Self::OursCrossing | Self::OursTwoShards | Self::OursTwoCores => 2,
            _ => 1,
        }
    }

    pub fn flush_disk_type(self) -> &'static str {
        match self {
            Self::OursAsync | Self::OursBusyPoll | Self::PeerAsync => "ASYNC_FLUSH",
            _ => "SYNC_FLUSH",
        }
    }

    pub fn workloads(self) -> &'static [Workload] {
        use Workload::*;
        match self {
            Self::OursSync => {
                &[Launch, Send128, Send1k, Drain, Connections, OneInFlight, FixedRate, IdleConsumers]
            }
            Self::PeerAsync => &[Launch, Send128, Send1k, Drain, Connections, OneInFlight, FixedRate],
            Self::Limit => &[Send128, Send1k, Connections, OneInFlight, FixedRate],
            Self::OursAsync | Self::PeerSync => &[OneInFlight, FixedRate],
            Self::OursCold => &[Send128],
            Self::OursBusyPoll => &[OneInFlight],
            Self::OursLocal | Self::OursCrossing => &[Crossing],
            Self::OursBesideIdle => &[IdleConsumers],
            Self::OursTwoShards | Self::OursTwoCores => &[Send128, Send1k],
        }
    }
}

#[test]
fn a_family_name_leaves_out_the_limit_and_the_variants_that_settle_no_target() {
    let chosen = |selector: &str| {
        Vec::from_iter(Subject::ALL.into_iter().filter(|subject| subject.is_chosen(&[selector.into()])))
    };
    assert_eq!(chosen("peer"), [Subject::PeerAsync, Subject::PeerSync]);
    assert_eq!(chosen("ours-two-cores"), [Subject::OursTwoCores]);
    assert!(chosen("ours").iter().all(|&subject| subject.is_ours() && subject < Subject::OursTwoShards));
}
