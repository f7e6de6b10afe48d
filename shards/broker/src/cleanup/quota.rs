//! Chooses the segments that must go for size: the oldest, whichever shard has them. It does no I/O.

use rmq_store::{Position, SegmentSize};

use super::volume::Volume;
use crate::RetentionSettings;

pub(super) struct ShardUse {
    /// Oldest first.
    pub segments: Vec<SegmentSize>,
    pub volume: Option<Volume>,
}

/// For each shard, the position before which its segments must go.
pub(super) fn forced_before(shards: &[ShardUse], settings: &RetentionSettings) -> Vec<Position> {
    let mut segments: Vec<_> = shards
        .iter()
        .enumerate()
        .flat_map(|(shard, used)| used.segments.iter().map(move |size| (shard, size)))
        .collect();
    segments.sort_by_key(|(_, size)| (size.newest_ms, size.start));

    let total: u64 = segments.iter().map(|(_, size)| size.bytes).sum();
    let mut over_limit = settings.bytes_max.map_or(0, |limit| total.saturating_sub(limit));
    let over_ratio = |volume: Volume| Some((volume.device, volume.bytes_over(settings.force_percent?)));
    let mut over_ratios: rustc_hash::FxHashMap<_, _> =
        shards.iter().filter_map(|used| over_ratio(used.volume?)).collect();

    let mut ends = vec![0; shards.len()];
    for (shard, size) in segments {
        let over_ratio = shards[shard].volume.and_then(|volume| over_ratios.get_mut(&volume.device));
        if over_limit > 0 || over_ratio.as_ref().is_some_and(|bytes| **bytes > 0) {
            ends[shard] = size.start + 1;
            over_ratio
                .into_iter()
                .chain([&mut over_limit])
                .for_each(|bytes| *bytes = bytes.saturating_sub(size.bytes));
        }
    }
    ends
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Segments of 10 bytes, which start at their times.
    fn shard(device: u64, used_bytes: u64, times: &[u64]) -> ShardUse {
        let segments = times.iter().map(|&start| SegmentSize { start, newest_ms: start as i64, bytes: 10 });
        ShardUse {
            segments: segments.collect(),
            volume: Some(Volume { device, used_bytes, free_bytes: 100 - used_bytes }),
        }
    }

    #[test]
    fn the_oldest_segments_of_any_shard_go_until_the_limit_holds() {
        let shards = [shard(1, 99, &[1, 2, 3, 8]), shard(1, 99, &[4, 9])];
        let forced =
            |bytes_max| forced_before(&shards, &RetentionSettings { bytes_max, ..Default::default() });
        assert_eq!(forced(None), [0, 0]);
        assert_eq!(forced(Some(60)), [0, 0]);
        assert_eq!(forced(Some(59)), [2, 0]);
        assert_eq!(forced(Some(20)), [4, 5]);
    }

    #[test]
    fn a_full_volume_costs_only_its_own_shards_and_only_what_it_must() {
        let shards = [shard(1, 50, &[1, 2]), shard(2, 96, &[3, 6]), shard(2, 96, &[4, 5])];
        let settings = RetentionSettings { force_percent: Some(85), ..Default::default() };
        assert_eq!(forced_before(&shards, &settings), [0, 4, 5]);
    }
}
