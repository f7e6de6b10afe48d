//! Filters on a connection's core: parsing them, and applying those that an index cannot.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use rmq_engine::filter::{Filter, FilterError, SQL92};
use rmq_wire::message::Message;
use rustc_hash::FxHashMap;

use crate::{Core, host};

const CACHE_BYTES_MAX: usize = 2 << 20;
/// Larger ones could turn each other out of the cache at every pull.
const COPY_BYTES_MAX: usize = 16 << 10;
/// How long a costly filter keeps the core before others get a turn.
const TURN: Duration = Duration::from_micros(500);

#[derive(Default)]
pub(crate) struct FilterCache(RefCell<Cached>);

#[derive(Default)]
struct Cached {
    /// The SQL filters that this core has parsed, since a pull consumer sends its own with every pull.
    parsed: HashMap<Box<str>, Filter>,
    /// A group's filter, by its address, and this core's copy. Holding the first keeps its address from another.
    copies: FxHashMap<usize, (Filter, Filter)>,
    bytes: usize,
}

impl Cached {
    fn make_room(&mut self, bytes: usize) {
        if self.bytes > CACHE_BYTES_MAX {
            *self = Self::default();
        }
        self.bytes += bytes + 2 * size_of::<(Box<str>, Filter)>();
    }
}

impl FilterCache {
    /// In place of a clone, for which every core would write the same reference count at each pull.
    pub fn own_copy(&self, shared: &Filter) -> Filter {
        let Some(address) = shared.address() else { return Filter::All };
        let cached = &mut *self.0.borrow_mut();
        if let Some((_, copy)) = cached.copies.get(&address) {
            return copy.clone();
        }
        let bytes = shared.heap_bytes();
        let copy = if bytes <= COPY_BYTES_MAX { shared.copied() } else { return shared.clone() };
        cached.make_room(2 * bytes);
        cached.copies.insert(address, (shared.clone(), copy.clone()));
        copy
    }
}

impl Core {
    /// [`Filter::parse`], under this broker's settings.
    pub fn filter(&self, kind: &str, expression: &str) -> Result<Filter, FilterError> {
        if kind != SQL92 {
            return Filter::parse(kind, expression);
        }
        if !self.tunables().sql_filters {
            return Err(FilterError::SqlDisabled);
        }
        let cached = &mut *self.filters.0.borrow_mut();
        if let Some(filter) = cached.parsed.get(expression) {
            return Ok(filter.clone());
        }
        let filter = Filter::parse(kind, expression)?;
        cached.make_room(expression.len() + filter.heap_bytes());
        cached.parsed.insert(expression.into(), filter.clone());
        Ok(filter)
    }
}

/// Takes out of `messages` those that the filter does not want.
pub(crate) async fn sift(filter: &Filter, messages: &mut Vec<u8>) {
    let (mut kept, mut next, mut turn_start) = (0, 0, host::now());
    loop {
        let mut rest = &messages[next..];
        let Some(message) = Message::decode(&mut rest) else { break };
        let end = messages.len() - rest.len();
        if filter.wants(message.properties) {
            messages.copy_within(next..end, kept);
            kept += end - next;
        }
        next = end;
        if host::now() - turn_start > TURN {
            host::yield_now().await;
            turn_start = host::now();
        }
    }
    messages.drain(kept..next);
    // A reply is charged for its length.
    messages.shrink_to_fit();
}

#[test]
fn each_core_has_one_copy_of_a_groups_filter() {
    let (one, other) = (FilterCache::default(), FilterCache::default());
    for shared in [Filter::parse("TAG", "a || b").unwrap(), Filter::parse(SQL92, "a > 1").unwrap()] {
        let [first, again, others] = [&one, &one, &other].map(|cache| cache.own_copy(&shared));
        assert_eq!([&first, &again, &others], [&shared; 3]);
        assert_eq!(first.address(), again.address());
        assert!(first.address() != shared.address() && first.address() != others.address());
    }
}
