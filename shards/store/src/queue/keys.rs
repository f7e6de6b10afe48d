//! A sealed segment's key index: a bulk-loaded B+ tree.
//!
//! An item is a key's hash above its record's offset in the segment, so the items of one key lie together,
//! oldest first. The tree is stored as `u64 item count`, the leaves, and then each inner level, which holds
//! the first item of every node below it. Nodes are full, so the tree needs no pointers.

use bytes::Bytes;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, IntoBytes};

/// One page.
const NODE_ITEMS: usize = 512;

#[inline]
pub(crate) fn key_hash(topic: u32, key: &[u8]) -> u32 {
    xxhash_rust::xxh3::xxh3_64_with_seed(key, topic.into()) as u32
}

#[inline]
pub(crate) fn item(hash: u32, segment_offset: u64) -> u64 {
    u64::from(hash) << 32 | segment_offset
}

/// The record's offset in its segment, if `item` is for `hash`.
pub(crate) fn offset_of(item: u64, hash: u32) -> Option<u64> {
    (item >> 32 == u64::from(hash)).then_some(item & u64::from(u32::MAX))
}

/// The items of each hash must be in log order already.
pub(crate) fn build_tree(mut items: Vec<u64>) -> Bytes {
    radsort::sort_by_key(&mut items, |item| (item >> 32) as u32);
    debug_assert!(items.is_sorted());
    items.dedup();
    let mut tree = Vec::with_capacity(size_of_val(&*items) + size_of_val(&*items) / (NODE_ITEMS - 1) + 32);
    tree.extend_from_slice(U64::new(items.len() as u64).as_bytes());
    loop {
        tree.extend(items.iter().flat_map(|item| item.to_le_bytes()));
        if items.len() <= NODE_ITEMS {
            return tree.into();
        }
        items = items.iter().step_by(NODE_ITEMS).copied().collect();
    }
}

/// A tree with only the items of the records whose segment offsets are `kept`.
pub(crate) fn filter_tree(tree: &[u8], kept: impl Fn(u64) -> bool) -> Bytes {
    let (count, rest) = split(tree);
    let items = rest[..count].iter().map(|item| item.get());
    build_tree(items.filter(|item| kept(item & u64::from(u32::MAX))).collect())
}

/// Whether it has just the levels that its count asks for.
pub(crate) fn is_tree(tree: &[u8]) -> bool {
    let Ok([count, items @ ..]) = <[U64]>::ref_from_bytes(tree) else { return false };
    let above = |&count: &usize| (count > NODE_ITEMS).then(|| count.div_ceil(NODE_ITEMS));
    let count = count.get() as usize;
    count <= items.len() && std::iter::successors(Some(count), above).sum::<usize>() == items.len()
}

fn split(tree: &[u8]) -> (usize, &[U64]) {
    let (count, rest) =
        <[U64]>::ref_from_bytes(tree).ok().and_then(<[_]>::split_first).expect("a checked tree");
    (count.get() as usize, rest)
}

/// The segment offsets of the records that have a key with this hash, oldest first.
pub(crate) fn search(tree: &[u8], hash: u32) -> impl Iterator<Item = u64> {
    let (mut count, mut rest) = split(tree);
    let mut levels = Vec::new();
    while !rest.is_empty() {
        levels.push(rest.split_off(..count).expect("a checked tree"));
        count = count.div_ceil(NODE_ITEMS);
    }
    // In each level: how many items sort before the hash. The last of them starts the node to descend to.
    let first = levels.iter().rev().fold(0, |before: usize, level| {
        let start = before.saturating_sub(1) * NODE_ITEMS;
        start
            + level[start..level.len().min(start + NODE_ITEMS)]
                .partition_point(|other| other.get() < item(hash, 0))
    });
    levels.first().copied().unwrap_or_default()[first..]
        .iter()
        .map_while(move |item| offset_of(item.get(), hash))
}

#[test]
fn a_tree_of_any_height_finds_exactly_a_keys_items() {
    for count in [0, 1, NODE_ITEMS, NODE_ITEMS + 1, NODE_ITEMS * NODE_ITEMS + 7] {
        // Runs of 700 cross the borders of nodes.
        let hash_of = |index: u64| (index / 700 * 2 + 1) as u32;
        let mut items = Vec::from_iter((0..count as u64).map(|index| item(hash_of(index), index)));
        items.sort_by_key(|item| std::cmp::Reverse(item >> 32));
        let tree = build_tree(items);
        for hash in 0..hash_of(count as u64) + 3 {
            let start = u64::from(hash / 2) * 700;
            let expected = if hash % 2 == 1 { start..(start + 700).min(count as u64) } else { 0..0 };
            assert!(search(&tree, hash).eq(expected), "{count} items, hash {hash}");
        }
    }
}
