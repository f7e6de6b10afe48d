//! Where light queues lie. They have no entries of their own in the catalog.

use serde::{Deserialize, Serialize};

use super::{Catalog, Change};

/// It never changes once a light queue has had a message. All zeros until a master has recorded it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LightQueues {
    /// They are spread over the first so many shards.
    pub shard_count: u8,
    /// The key of the hash of their names.
    pub seed: u64,
}

impl Catalog {
    pub fn light_queues(&self) -> LightQueues {
        self.light_queues
    }

    pub fn put_light_queues(&self, placed: LightQueues) -> Option<Change> {
        (placed != self.light_queues).then_some(Change::LightQueues(placed))
    }
}
