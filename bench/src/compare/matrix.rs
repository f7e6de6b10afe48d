//! Which broker runs which workload.

use clap::builder::PossibleValuesParser;

use crate::harness::workload::Workload;

/// A broker in one configuration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    OursSync,
    OursAsync,
    OursTwoShards,
    OursTwoCores,
    PeerAsync,
    PeerSync,
}

impl Subject {
    pub const ALL: [Self; 6] = [
        Self::OursSync,
        Self::OursAsync,
        Self::OursTwoShards,
        Self::OursTwoCores,
        Self::PeerAsync,
        Self::PeerSync,
    ];

    /// The subjects of a heat have the same workloads, and take turns at each. The peer is first, for its warm-up.
    pub const HEATS: [&[Self]; 3] = [
        &[Self::PeerAsync, Self::OursSync],
        &[Self::PeerSync, Self::OursAsync],
        &[Self::OursTwoShards, Self::OursTwoCores],
    ];

    /// A name and a title.
    pub fn label(self) -> (&'static str, &'static str) {
        match self {
            Self::OursSync => ("ours-sync", "rmq-shard SYNC_FLUSH"),
            Self::OursAsync => ("ours-async", "rmq-shard ASYNC_FLUSH"),
            Self::OursTwoShards => ("ours-two-shards", "rmq-shard, 2 shards on 1 core"),
            Self::OursTwoCores => ("ours-two-cores", "rmq-shard, 2 shards on 2 cores"),
            Self::PeerAsync => ("peer-async", "RocketMQ ASYNC_FLUSH"),
            Self::PeerSync => ("peer-sync", "RocketMQ SYNC_FLUSH"),
        }
    }

    pub fn selectors() -> PossibleValuesParser {
        PossibleValuesParser::new(
            ["ours", "peer"].into_iter().chain(Self::ALL.map(|subject| subject.label().0)),
        )
    }

    pub fn is_named(self, selector: &str) -> bool {
        self.label().0.starts_with(selector)
    }

    pub fn is_peer(self) -> bool {
        matches!(self, Self::PeerAsync | Self::PeerSync)
    }

    pub fn flush_disk_type(self) -> &'static str {
        if matches!(self, Self::OursAsync | Self::PeerAsync) { "ASYNC_FLUSH" } else { "SYNC_FLUSH" }
    }

    pub fn workloads(self) -> &'static [Workload] {
        use Workload::*;
        match self {
            Self::OursSync | Self::PeerAsync => {
                &[Launch, Send128, Send1k, OneInFlight, Drain, FixedRate, Connections]
            }
            Self::OursAsync | Self::PeerSync => &[OneInFlight, FixedRate],
            Self::OursTwoShards | Self::OursTwoCores => &[Send128, Send1k],
        }
    }
}

#[test]
fn each_subject_is_in_one_heat_with_those_that_share_its_workloads() {
    for subject in Subject::ALL {
        let heats = Vec::from_iter(Subject::HEATS.into_iter().filter(|heat| heat.contains(&subject)));
        assert!(matches!(heats[..], [heat] if heat[0].workloads() == subject.workloads()), "{subject:?}");
    }
}
