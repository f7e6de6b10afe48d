//! Clients of held queues. They find the messages that wait, end their waits and release them, as a broker
//! does, and compare every answer with the model.

use std::collections::BTreeSet;
use std::rc::Rc;

use rmq_wire::message::Message;

use super::held::{NUMBERS, mark_of};
use super::model::Ledger;
use super::process::Process;
use crate::{Drafts, Found, Held, KeyQuery, NoSpace, Position, QueueKey, Rule, StoreError};

/// The ledger's account for the records that end waits.
const CLOSED: u8 = 8;

impl Process {
    /// Ends some of the waits in the first queues that are holding, and releases what it can.
    pub async fn release_some(self: &Rc<Self>) {
        for queue in self.first_holding() {
            let share_in_4 = self.world.pick(&[1, 3, 4]);
            self.end_waits(queue, share_in_4).await.unwrap_or_else(|error| self.excuse(&error));
            if !self.world.one_in(4) {
                self.release(queue);
            }
        }
    }

    /// With no faults, ends every wait. No queue is holding after that.
    pub async fn release_all(self: &Rc<Self>) {
        let queues = self.run.model.borrow().held_queues();
        for queue in queues {
            self.store.committed(self.store.appended()).await;
            self.end_waits(queue, 4).await.unwrap_or_else(|error| panic!("unprovoked: {error}"));
            self.release(queue);
        }
        assert_eq!(self.store.held_queue_count(), 0, "left behind: a queue that is holding");
    }

    /// Lists and reads all that waits. `failed` is told of each error.
    pub async fn read_back_held(&self, failed: impl Fn(&StoreError)) {
        let queues = self.run.model.borrow().held_queues();
        for queue in queues {
            // Unlike a listing, this has the messages that are not committed yet.
            let all = Vec::from_iter(self.run.model.borrow().unreleased(queue).map(|waiter| waiter.held()));
            _ = self.read_held(&all).await.inspect_err(&failed);
            _ = self.list_held(queue, Position::MAX).await.inspect_err(&failed);
        }
    }

    /// Asks for one message that is or was held, in each way that there is.
    pub async fn look_up_held(&self) -> Result<(), StoreError> {
        let (held, key, is_promised) = {
            let model = self.run.model.borrow();
            let back = self.world.skewed(model.held.len() as u64) as usize;
            let Some(waiter) = model.held.values().nth_back(back) else { return Ok(()) };
            (waiter.held(), waiter.stored.keys[1].clone(), waiter.stored.append < model.promised)
        };
        let query = KeyQuery { topic: held.queue.topic, key, stored_ms: 0..=i64::MAX, count_max: 1 };
        assert_eq!(self.store.find_by_key(&query).await?, [], "invented: a key finds {held:?}");
        let found = self.store.message_at(held.position).await?;
        self.check_found_held(held.position, found, is_promised);
        let is_listed = self.store.is_listed(held).await?;
        assert!(is_listed || !is_promised || !self.must_stay(held), "hidden: {held:?} is not listed");
        self.read_held(&[held]).await.map(drop)
    }

    /// Checks the answer to a look-up at the position of a message that is or was held.
    pub fn check_found_held(&self, position: Position, found: Option<Found>, was_promised: bool) {
        let model = self.run.model.borrow();
        let waiter = &model.held[&position];
        match found {
            Some(Found { queue, message }) => {
                let is_right = queue == waiter.queue && message == waiter.stored.bytes;
                assert!(is_right, "wrong message: at {position}");
                assert_eq!(waiter.released, None, "below the floor: the held message at {position}");
                self.world.count("held messages found by position");
            }
            None => {
                let is_excused = !was_promised || self.disk.has_failed.get();
                assert!(is_excused || !self.must_stay(waiter.held()), "hidden: the message at {position}");
            }
        }
    }

    /// Unless its topic is deleted, a held queue's floor is at its first message that was not released.
    pub fn check_held_floors(&self) {
        let model = self.run.model.borrow();
        for queue in model.held_queues().into_iter().filter(|queue| !self.is_deleted(*queue)) {
            let floor = self.store.is_holding(queue).then(|| self.store.bounds(queue).min_offset);
            let first = model.unreleased(queue).next().map(|waiter| waiter.stored.position);
            assert_eq!(floor, first, "floor: that of {queue:?}");
            let is_known = self.store.derived.queues.borrow().topics.contains(&queue.topic);
            assert!(is_known, "left behind: retention no longer asks for the rule of {queue:?}");
        }
    }

    fn first_holding(&self) -> Vec<QueueKey> {
        self.check_held_floors();
        let start = self.world.pick(&NUMBERS);
        let numbers = start..self.world.pick(&NUMBERS).max(start) + 1;
        let mut expected = self.run.model.borrow().held_queues();
        let number = |queue: &QueueKey| queue.held_number().expect("a held queue");
        expected.retain(|queue| self.store.is_holding(*queue) && numbers.contains(&number(queue)));
        let lowest = expected.iter().map(number).min();
        expected.retain(|queue| Some(number(queue)) == lowest);
        let found = self.store.first_holding(numbers.clone());
        assert_eq!(found, Vec::from_iter(expected), "wrong queues: the first of {numbers:?}");
        found
    }

    async fn list_held(&self, queue: QueueKey, end: Position) -> Result<Vec<Held>, StoreError> {
        let (promised, floor) = (self.run.model.borrow().promised, self.store.bounds(queue).min_offset);
        let mut listed: Vec<Held> = Vec::new();
        let visit = |held: Held, low_half| {
            let append = {
                let model = self.run.model.borrow();
                let waiter = model.held.get(&held.position).unwrap_or_else(|| panic!("invented: {held:?}"));
                let expected = (waiter.held(), mark_of(waiter.stored.number) as u32);
                assert_eq!((held, low_half), expected, "wrong message: listed in {queue:?}");
                waiter.stored.append
            };
            let next = listed.last().map_or(floor, |last| last.position + 1);
            assert!((next..end).contains(&held.position), "order: {held:?} is not in {next}..{end}");
            assert!(self.store.is_committed(held.position + 1), "uncommitted: {held:?} was listed");
            self.promise(append);
            listed.push(held);
        };
        self.store.visit_held(queue, end, visit).await?;

        let model = self.run.model.borrow();
        let owed = model.unreleased(queue).filter(|waiter| waiter.stored.append < promised);
        for held in owed.map(|waiter| waiter.held()).filter(|held| held.position < end) {
            assert!(listed.contains(&held) || self.is_deleted(queue), "hidden: {held:?} was not listed");
        }
        Ok(listed)
    }

    /// `None` if the read failed, and one of the messages may have left the disk.
    async fn read_held(&self, held: &[Held]) -> Result<Option<Vec<u8>>, StoreError> {
        let bytes = match self.store.read_held(held).await {
            Err(_) if !held.iter().all(|&held| self.must_stay(held)) => return Ok(None),
            read => read?,
        };
        let model = self.run.model.borrow();
        let expected = Vec::from_iter(held.iter().map(|held| &model.held[&held.position].stored.bytes[..]));
        assert!(bytes == expected.concat(), "wrong message: among {held:?}");
        held.iter().for_each(|_| self.world.count("held messages read"));
        Ok(Some(bytes))
    }

    /// Delivers or cancels about `share_in_4` of the messages that wait in the queue, a few at a time.
    async fn end_waits(self: &Rc<Self>, queue: QueueKey, share_in_4: u64) -> Result<(), StoreError> {
        let mut chosen = self.list_held(queue, self.store.appended()).await?;
        chosen.retain(|&held| self.is_waiting(held) && self.world.number(..4) < share_in_4);
        let mut rest = &chosen[..];
        while !rest.is_empty() {
            // Half the room is left for the state records and the copies' longer keys.
            let mut room = self.group_bytes_max.get() / 2;
            let fits =
                |held: &&Held| room.checked_sub(held.length as usize).map(|left| room = left).is_some();
            let count = rest.iter().take(1 + self.world.skewed(8) as usize).take_while(fits).count();
            let batch = rest.split_off(..count.max(1)).expect("within the slice");
            let bytes = self.read_held(batch).await?;
            match self.deliver(batch, bytes.as_deref().unwrap_or_default()) {
                Ok(Some(append)) => self.spawn(async move |process| process.acknowledge(append).await),
                Ok(None) => {}
                Err(NoSpace) => self.note_refusal(),
            }
        }
        Ok(())
    }

    /// Ends the waits that another releaser has not. Each gets a copy of what was read, unless it is cancelled.
    fn deliver(&self, batch: &[Held], mut bytes: &[u8]) -> Result<Option<usize>, NoSpace> {
        if bytes.is_empty() && !self.is_deleted(batch[0].queue) {
            return Ok(None);
        }
        let (mut drafts, mut groups, mut closed) = (Drafts::default(), Vec::new(), Vec::new());
        for &held in batch {
            let message = Message::decode(&mut bytes);
            if !self.is_waiting(held) {
                continue;
            }
            let topic = held.queue.topic;
            let is_cancelled =
                self.is_deleted(held.queue) || self.run.is_barren(topic) || self.world.one_in(6);
            closed.push((held.position, (!is_cancelled).then_some(groups.len())));
            if !is_cancelled {
                let message = message.expect("a message that was read");
                let own = QueueKey { topic, queue: message.queue_id as u32 };
                drafts.begin_group(own);
                groups.push((own, vec![self.draft_message(&mut drafts, own, false, message.body)]));
            }
        }
        if closed.is_empty() {
            return Ok(None);
        }
        let record = |&(position, _): &(Position, _)| Ledger::record(CLOSED, &position.to_le_bytes());
        let (records, now_ms) = (Vec::from_iter(closed.iter().map(record)), self.now_ms());
        let end = self.store.append_together(&mut drafts, &records, now_ms)?;

        self.run.newest_ms.update(|newest| newest.max(now_ms));
        let first_group = self.run.model.borrow().log.len();
        if !groups.is_empty() {
            self.note_groups(&drafts, groups, now_ms);
        }
        let mut model = self.run.model.borrow_mut();
        let record_bytes = crate::log::format::state_record(&records[0]).len() as u64;
        for ((record, (position, group)), after) in
            records.into_iter().zip(&closed).zip((0..closed.len()).rev())
        {
            let append = model.append_state(record, end - after as u64 * record_bytes);
            self.world.trace(format_args!("append {append} ends the wait at {position}"));
            self.world.count(if group.is_some() { "held messages delivered" } else { "waits cancelled" });
            let waiter = model.held.get_mut(position).expect("a held message");
            (waiter.delivered, waiter.closed) = (group.map(|group| first_group + group), Some(append));
        }
        Ok(Some(model.log.len() - 1))
    }

    /// Raises the floor to the first message that still waits.
    fn release(&self, queue: QueueKey) {
        let (floor, is_news) = {
            let model = self.run.model.borrow();
            let first = model.unreleased(queue).find(|waiter| waiter.closed.is_none());
            let is_news = model.unreleased(queue).next().is_some_and(|waiter| waiter.closed.is_some());
            (first.map_or(Position::MAX, |waiter| waiter.stored.position), is_news)
        };
        let before = self.store.appended();
        if self.store.release(queue, floor).is_err() {
            return self.note_refusal();
        }
        let end = self.store.appended();
        assert!((end > before) == is_news || self.is_deleted(queue), "floor: the release of {queue:?}");
        if end > before {
            self.world.trace(format_args!("{queue:?} is released before {floor}"));
            self.run.model.borrow_mut().release(queue, floor, end);
        }
    }

    /// Counts the held messages among `queues` whose queue the store has had, and has since forgotten.
    pub fn count_revivals(&self, queues: impl Iterator<Item = QueueKey>) {
        let queues = BTreeSet::from_iter(queues.filter(|queue| queue.is_held()));
        let is_forgotten = |queue: &&QueueKey| !self.store.derived.queues.borrow().by_key.contains_key(queue);
        for queue in queues.iter().filter(is_forgotten) {
            if self.run.model.borrow().held_queues().contains(queue) {
                self.world.count("held queues forgotten and used again");
            }
        }
    }

    fn is_deleted(&self, queue: QueueKey) -> bool {
        self.run.rule(queue.topic) == Rule::Deleted
    }

    fn is_waiting(&self, held: Held) -> bool {
        self.run.model.borrow().held[&held.position].closed.is_none()
    }

    fn must_stay(&self, held: Held) -> bool {
        self.run.model.borrow().held[&held.position].released.is_none() && !self.is_deleted(held.queue)
    }
}
