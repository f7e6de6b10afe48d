//! A least-recently-used cache, bounded by the weight of what it holds.

use std::hash::Hash;

use hashlink::LinkedHashMap;
use rustc_hash::FxBuildHasher;

use crate::CacheGauges;

pub(crate) struct Cache<K, V> {
    items: LinkedHashMap<K, (V, usize), FxBuildHasher>,
    weight: usize,
    weight_max: usize,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(weight_max: usize) -> Self {
        Self { items: LinkedHashMap::default(), weight: 0, weight_max }
    }

    pub fn get(&mut self, key: &K) -> Option<V> {
        self.items.to_back(key).map(|(value, _)| value.clone())
    }

    /// The newest item stays even when it alone is over the bound.
    pub fn insert(&mut self, key: K, value: V, weight: usize) {
        self.remove(&key);
        self.weight += weight;
        while self.weight > self.weight_max
            && let Some((_, (_, evicted))) = self.items.pop_front()
        {
            self.weight -= evicted;
        }
        self.items.insert(key, (value, weight));
    }

    pub fn gauges(&self) -> CacheGauges {
        CacheGauges { bytes: self.weight as u64, bytes_max: self.weight_max as u64 }
    }

    pub fn remove(&mut self, key: &K) {
        self.weight -= self.items.remove(key).map_or(0, |(_, weight)| weight);
    }
}

#[test]
fn the_least_recently_used_item_leaves_first() {
    let mut cache = Cache::new(10);
    cache.insert('a', 1, 4);
    cache.insert('b', 2, 4);
    cache.get(&'a');
    cache.insert('c', 3, 4);
    assert_eq!([cache.get(&'a'), cache.get(&'b'), cache.get(&'c')], [Some(1), None, Some(3)]);
}
