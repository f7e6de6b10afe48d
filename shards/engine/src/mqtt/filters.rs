//! The filters with wildcards that have subscribers. A copy costs nothing, and a change only its own size, so one
//! core writes the table and publishes it to all.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;
use imbl::shared_ptr::DefaultSharedPtr;
use rmq_wire::name::LIGHT_PREFIX;
use rustc_hash::FxBuildHasher;

use super::topic::{ESCAPED_DOLLAR, has_wildcard, parent_of_level};

/// A tree of the levels of light queues' names. A node is known by a keyed hash of its path, so it holds no text.
#[derive(Clone)]
pub struct Filters<Q> {
    nodes: imbl::GenericHashMap<u64, Node<Q>, FxBuildHasher, DefaultSharedPtr>,
    hasher: RandomState,
}

#[derive(Clone, Copy)]
struct Node<Q> {
    /// Subscriptions to the filters that end here or below.
    through: u32,
    ending: u32,
    queue: Option<Q>,
}

const ROOT: u64 = 0;

impl<Q> Default for Filters<Q> {
    fn default() -> Self {
        Self { nodes: Default::default(), hasher: RandomState::default() }
    }
}

impl<Q: Copy> Filters<Q> {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// Counts one more subscription to the filter whose light queue has this name.
    pub fn add(&mut self, name: &str, queue: Q) {
        let mut id = ROOT;
        for level in levels(name).split('%') {
            id = self.child(id, level);
            self.nodes.entry(id).or_insert(Node { through: 0, ending: 0, queue: None }).through += 1;
        }
        let last = self.nodes.get_mut(&id).expect("a name has a level");
        (last.ending, last.queue) = (last.ending + 1, Some(queue));
    }

    /// Undoes one [`Filters::add`].
    pub fn remove(&mut self, name: &str) {
        let (mut id, mut levels) = (ROOT, levels(name).split('%').peekable());
        while let Some(level) = levels.next() {
            id = self.child(id, level);
            let node = self.nodes.get_mut(&id).expect("a filter that was added");
            node.through -= 1;
            if levels.peek().is_none() {
                node.ending -= 1;
                node.queue = node.queue.filter(|_| node.ending > 0);
            }
            if node.through == 0 {
                self.nodes.remove(&id);
            }
        }
    }

    /// Visits the queue of each filter that matches a message which was sent through `parent` to the light queue `name`.
    pub fn visit_matches(&self, parent: &str, name: &str, visit: &mut impl FnMut(Q)) {
        let (levels, has_levels) = (levels(name), name.ends_with('%'));
        let (first, rest) = split(levels);
        if parent_of_level(first) == parent && has_levels == rest.is_some() && !has_wildcard(levels) {
            self.descend(ROOT, Some(levels), !first.starts_with(ESCAPED_DOLLAR), visit);
        }
    }

    fn descend(&self, id: u64, levels: Option<&str>, takes_wildcards: bool, visit: &mut impl FnMut(Q)) {
        let queue_at = |id| self.nodes.get(&id).and_then(|node| node.queue);
        if takes_wildcards && let Some(queue) = queue_at(self.child(id, "#")) {
            visit(queue);
        }
        let Some((level, rest)) = levels.map(split) else { return queue_at(id).into_iter().for_each(visit) };
        for level in [Some(level), takes_wildcards.then_some("+")].into_iter().flatten() {
            let child = self.child(id, level);
            if self.nodes.contains_key(&child) {
                self.descend(child, rest, true, visit);
            }
        }
    }

    fn child(&self, id: u64, level: &str) -> u64 {
        self.hasher.hash_one((id, level.len(), level))
    }
}

/// Separated by `%`.
fn levels(name: &str) -> &str {
    let levels = name.strip_prefix(LIGHT_PREFIX).unwrap_or(name);
    levels.strip_suffix('%').unwrap_or(levels)
}

fn split(levels: &str) -> (&str, Option<&str>) {
    match levels.bytes().position(|byte| byte == b'%') {
        Some(end) => (&levels[..end], Some(&levels[end + 1..])),
        None => (levels, None),
    }
}
