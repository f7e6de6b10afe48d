//! Filters on a connection's core: parsing them, and applying those that an index cannot.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use rmq_engine::filter::{Filter, FilterError, SQL92};
use rmq_wire::message::Message;

use crate::{Core, host};

const CACHE_BYTES_MAX: usize = 2 << 20;
/// How long a costly filter keeps the core before others get a turn.
const TURN: Duration = Duration::from_micros(500);

/// The SQL filters that this core has parsed, since a pull consumer sends its own with every pull.
#[derive(Default)]
pub(crate) struct FilterCache(RefCell<(HashMap<Box<str>, Filter>, usize)>);

impl Core {
    /// [`Filter::parse`], under this broker's settings.
    pub fn filter(&self, kind: &str, expression: &str) -> Result<Filter, FilterError> {
        if kind != SQL92 {
            return Filter::parse(kind, expression);
        }
        if !self.tunables().sql_filters {
            return Err(FilterError::SqlDisabled);
        }
        let (filters, bytes) = &mut *self.filters.0.borrow_mut();
        if let Some(filter) = filters.get(expression) {
            return Ok(filter.clone());
        }
        let filter = Filter::parse(kind, expression)?;
        if *bytes > CACHE_BYTES_MAX {
            (*filters, *bytes) = Default::default();
        }
        *bytes += expression.len() + filter.heap_bytes() + 2 * size_of::<(Box<str>, Filter)>();
        filters.insert(expression.into(), filter.clone());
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
