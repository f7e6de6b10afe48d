//! Clients that look single messages up, by position and by key.

use std::collections::BTreeMap;

use rmq_wire::message::Stamp;

use super::model::Stored;
use super::process::Process;
use crate::{Found, KeyQuery, Position, QueueKey, StoreError};

impl Process {
    /// Asks for the position of the message at `near`, or for one that is more or less wrong.
    pub async fn look_up_position(&self, queue: QueueKey, near: u64) -> Result<(), StoreError> {
        let (position, promised) = {
            let model = self.run.model.borrow();
            let exact =
                model.queues[&queue].get(near as usize).map_or(self.store.appended(), |near| near.position);
            let error = if self.world.one_in(4) { self.world.skewed(u64::MAX) } else { 0 };
            (self.world.pick(&[exact.wrapping_add(error), exact.wrapping_sub(error)]), model.promised)
        };
        let found = self.store.message_at(position).await?;
        let held = self.run.model.borrow().held.get(&position).map(|waiter| waiter.stored.append);
        if let Some(append) = held {
            self.check_found_held(position, found, append < promised);
            return Ok(());
        }
        let expected = self.model_at(position);
        match (found, expected) {
            (Some(found), Some((expected, offset, _))) => {
                assert!(found == expected, "wrong message: at {position}");
                self.shown(found.queue, offset);
                self.world.count("look-ups by position");
            }
            (Some(_), None) => panic!("invented: a message at {position}"),
            // A failed sync takes bytes away, and a position without them looks like any wrong one.
            (None, Some((.., append))) => {
                assert!(
                    append >= promised || self.disk.has_failed.get(),
                    "hidden: the message at {position}"
                );
            }
            (None, None) => {}
        }
        Ok(())
    }

    /// The message, its offset and its append, if it is not below its floor.
    fn model_at(&self, position: Position) -> Option<(Found, u64, usize)> {
        let found = self.run.model.borrow().queues.iter().find_map(|(&queue, messages)| {
            let offset = messages.binary_search_by_key(&position, |message| message.position).ok()?;
            let Stored { bytes, append, .. } = &messages[offset];
            Some((Found { queue, message: bytes.clone() }, offset as u64, *append))
        });
        found.filter(|(found, offset, _)| *offset >= self.floor(found.queue))
    }

    /// Asks for a key of the message at `near`, in a span of time around it.
    pub async fn look_up_key(&self, queue: QueueKey, near: u64) -> Result<(), StoreError> {
        let (query, promised) = {
            let (world, model) = (&self.world, self.run.model.borrow());
            let (key, time_ms) = match model.queues[&queue].get(near as usize) {
                Some(near) => (world.pick(&near.keys), near.stored_at_ms),
                None => ("k0".into(), self.now_ms()),
            };
            let margin_ms = || world.skewed(1 << 16) as i64 - 1;
            let stored_ms = world.pick(&[0..=i64::MAX, time_ms - margin_ms()..=time_ms + margin_ms()]);
            (
                KeyQuery { topic: queue.topic, key, stored_ms, count_max: world.number(1..8) as usize },
                model.promised,
            )
        };
        let floors =
            || BTreeMap::from_iter(self.run.all_queues().into_iter().map(|queue| (queue, self.floor(queue))));
        let floors_before = floors();
        let Some(found) = self.ask(queue.topic, self.store.find_by_key(&query)).await? else { return Ok(()) };
        let floors = floors();

        let mut expected = Vec::new();
        for (&queue, messages) in
            self.run.model.borrow().queues.iter().filter(|(key, _)| key.topic == query.topic)
        {
            for (queue_offset, &Stored { position, stored_at_ms, append, ref keys, .. }) in
                (0..).zip(messages)
            {
                let stamp = Stamp { queue_offset, position, stored_at_ms };
                let matches = query.stored_ms.contains(&stored_at_ms) && keys.contains(&query.key);
                let is_owed = append < promised && queue_offset >= floors[&queue];
                let is_allowed = queue_offset >= floors_before[&queue];
                if matches && (is_owed || (is_allowed && found.contains(&stamp))) {
                    expected.push((stamp, queue));
                }
            }
        }
        expected.sort_by_key(|(stamp, _)| std::cmp::Reverse(stamp.position));
        expected.truncate(query.count_max);
        let stamps: Vec<_> = expected.iter().map(|&(stamp, _)| stamp).collect();
        assert_eq!(found, stamps, "wrong message: {query:?}");
        for (stamp, queue) in expected {
            self.shown(queue, stamp.queue_offset);
            self.world.count("messages found by key");
        }
        Ok(())
    }
}
