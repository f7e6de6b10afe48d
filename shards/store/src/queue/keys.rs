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
/// About how many items are sorted together.
const BUCKET_ITEMS: usize = 256;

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

pub(crate) fn build_tree(items: &[u64]) -> Bytes {
    let mut tree = Vec::with_capacity(items.len() + items.len() / (NODE_ITEMS - 1) + 4);
    tree.resize(1 + items.len(), 0);
    let count = sort_distinct(items, &mut tree[1..]);
    tree.truncate(1 + count);
    tree[0] = count as u64;
    let mut level = 1..tree.len();
    while level.len() > NODE_ITEMS {
        let start = tree.len();
        level.step_by(NODE_ITEMS).for_each(|place| tree.push(tree[place]));
        level = start..tree.len();
    }
    tree.iter_mut().for_each(|word| *word = word.to_le());
    Bytes::from_owner(Words(tree))
}

struct Words(Vec<u64>);

impl AsRef<[u8]> for Words {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

/// Gives how many items it has put at the start of `sorted`. It deals them into buckets by their top bits and sorts
/// each in the CPU's cache, so it needs no further buffer, whose page faults would cost more than the sort.
fn sort_distinct(items: &[u64], sorted: &mut [u64]) -> usize {
    let bits = (items.len() / BUCKET_ITEMS).max(2).ilog2();
    let bucket_of = |item: u64| (item >> (u64::BITS - bits)) as usize;
    let mut ends = vec![0_u32; 1 << bits];
    items.iter().for_each(|&item| ends[bucket_of(item)] += 1);
    ends.iter_mut().fold(0, |start, end| start + std::mem::replace(end, start));
    for &item in items {
        let end = &mut ends[bucket_of(item)];
        sorted[*end as usize] = item;
        *end += 1;
    }
    let (mut start, mut count) = (0, 0);
    for end in ends.into_iter().map(|end| end as usize) {
        sorted[start..end].sort_unstable();
        for place in std::mem::replace(&mut start, end)..end {
            if count == 0 || sorted[place] != sorted[count - 1] {
                sorted[count] = sorted[place];
                count += 1;
            }
        }
    }
    count
}

/// A tree with only the items of the records whose segment offsets are `kept`.
pub(crate) fn filter_tree(tree: &[u8], kept: impl Fn(u64) -> bool) -> Bytes {
    let (count, rest) = split(tree);
    let items = rest[..count].iter().map(|item| item.get());
    build_tree(&Vec::from_iter(items.filter(|item| kept(item & u64::from(u32::MAX)))))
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
        let tree = build_tree(&items);
        for hash in 0..hash_of(count as u64) + 3 {
            let start = u64::from(hash / 2) * 700;
            let expected = if hash % 2 == 1 { start..(start + 700).min(count as u64) } else { 0..0 };
            assert!(search(&tree, hash).eq(expected), "{count} items, hash {hash}");
        }
    }
}

#[test]
fn the_leaves_are_the_distinct_items_in_order() {
    let mut random = fastrand::Rng::with_seed(1);
    for (count, hash_count) in [(3, 1), (5000, 3), (100_000, u32::MAX)] {
        let draw = |_| item(random.u32(..hash_count).reverse_bits(), random.u64(..1000));
        let items = Vec::from_iter((0..count).map(draw));
        let (tree, expected) = (build_tree(&items), std::collections::BTreeSet::from_iter(items));
        let (leaf_count, words) = split(&tree);
        assert!(is_tree(&tree) && words[..leaf_count].iter().map(|word| word.get()).eq(expected));
    }
}
