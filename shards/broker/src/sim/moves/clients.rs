//! Producers and consumers with stale routes, and the ledger of what they saw.

use std::collections::BTreeMap;
use std::rc::Rc;

use rmq_wire::body::{MappingInfo, MappingItem};
use rmq_wire::message::Message;

use super::QUEUE_COUNT;
use super::cluster::{Cluster, Failure, TOPIC};
use crate::{Boundary, BrokerError, Core, Filter, LogicalQueue, Outgoing, Payload, Pull, PullStatus};

const READER: &str = "reader";
/// It commits once, and stays away.
const ABSENTEE: &str = "absentee";
pub const GROUPS: [&str; 2] = [READER, ABSENTEE];
/// 300 ms.
const TIMER: &str = "DELAY\u{1}3\u{2}";

#[derive(Default)]
struct Letter {
    is_timer: bool,
    is_acknowledged: bool,
    is_refused: bool,
    seen_at: Option<u64>,
}

#[derive(Default)]
pub struct Ledger {
    /// By number, which is the body.
    letters: Vec<Letter>,
    /// For each queue, by logical offset: the letter that was acknowledged there.
    acknowledged: [BTreeMap<u64, usize>; QUEUE_COUNT as usize],
    /// The same: the letter that was read there, and its store time.
    seen: [BTreeMap<u64, (usize, i64)>; QUEUE_COUNT as usize],
    /// What the tool has read of each fenced queue.
    pub ends: Vec<(MappingItem, u64)>,
}

impl Ledger {
    pub fn is_all_seen(&self) -> bool {
        self.letters.iter().all(|letter| letter.seen_at.is_some() || !letter.is_acknowledged)
    }

    fn see(&mut self, id: usize, offset: u64, message: &Message) {
        let number = u64::from_be_bytes(message.body.try_into().expect("a letter's number")) as usize;
        let (letter, seen) = (&mut self.letters[number], (number, message.stored_at_ms));
        assert!(!letter.is_refused, "the refused letter {number} was stored");
        let before = letter.seen_at.replace(offset);
        assert!(
            letter.is_timer || before.is_none_or(|it| it == offset),
            "the letter {number} has two offsets"
        );
        assert_eq!(*self.seen[id].entry(offset).or_insert(seen), seen, "the offset {offset} has two letters");
        assert!(
            self.acknowledged[id].get(&offset).is_none_or(|&it| it == number),
            "{offset} has another letter"
        );
    }

    /// Offsets with only a gap between them are the same place.
    fn assert_same_place(&self, id: u32, one: u64, other: u64, what: &str) {
        let between = self.seen[id as usize].range(one.min(other)..one.max(other)).count();
        assert_eq!(between, 0, "{what} is {one} in queue {id}, and should be {other}");
    }
}

/// Gives the offset.
pub async fn send(
    core: &Rc<Core>,
    cluster: &Cluster,
    id: u32,
    body: &[u8],
    properties: &str,
) -> Result<u64, BrokerError> {
    let request = crate::sim::send_request(TOPIC, id as i32);
    let (mut outgoing, mut offset) = (Outgoing::expecting(0), 0);
    core.stage(&mut outgoing, &core.catalog(), &request, [Ok(Payload { flag: 0, body, properties })], ())?;
    // A core may be slow between the check and the append.
    cluster.pause(cluster.world.pick(&[1, 1, 20])).await;
    let stored = core.submit(outgoing.into_sends().next().expect("a staged send")).await;
    stored
        .outcome()
        .map_err(Clone::clone)
        .inspect_err(|_| cluster.world.count("sends refused at a fence"))?;
    stored.for_each(|(), outcome| {
        let (receipt, _) = outcome.expect("a stored send");
        assert_eq!(receipt.queue_id, id);
        offset = receipt.first_offset;
    });
    Ok(offset)
}

impl Cluster {
    fn leader(&self, id: u32) -> String {
        MappingInfo::leaders(&self.infos()).get(&id).map(|it| it.bname.clone()).unwrap_or_default()
    }

    /// Asks whoever leads until there is an answer.
    async fn at_leader<T: 'static>(
        self: &Rc<Self>,
        id: u32,
        work: impl AsyncFn(&Rc<Core>, LogicalQueue<Rc<Self>>) -> Result<T, BrokerError> + Copy + 'static,
    ) -> T {
        let attempt = async || {
            let work = async move |core: &Rc<Core>, cluster: &Rc<Self>| {
                work(core, core.logical_queue(cluster, TOPIC, id as i32)?).await
            };
            match self.on(&self.leader(id), work).await {
                Err(Failure::Refused(BrokerError::NotLeader { .. } | BrokerError::PeerFailed { .. })) => None,
                Err(Failure::Refused(error)) => panic!("unprovoked: {error}"),
                outcome => outcome.ok(),
            }
        };
        self.until(attempt).await
    }

    pub async fn produce(self: Rc<Self>, id: u32) {
        let mut leader = String::new();
        while !self.is_ending.get() {
            if self.world.one_in(3) {
                leader = self.leader(id);
            }
            let (is_timer, number) = (self.world.one_in(6), self.ledger.borrow().letters.len());
            self.ledger.borrow_mut().letters.push(Letter { is_timer, ..Letter::default() });
            let last = self.ledger.borrow().acknowledged[id as usize].keys().next_back().copied();
            let sent = self.on(&leader, async move |core, cluster| {
                send(core, cluster, id, &(number as u64).to_be_bytes(), if is_timer { TIMER } else { "" })
                    .await
            });
            let sent = sent.await;
            self.note_sent(id as usize, number, last, sent);
            self.pause(15).await;
        }
    }

    /// `last` was acknowledged before this was sent.
    fn note_sent(&self, id: usize, number: usize, last: Option<u64>, sent: Result<u64, Failure>) {
        let Ledger { letters, acknowledged, .. } = &mut *self.ledger.borrow_mut();
        let letter = &mut letters[number];
        letter.is_acknowledged = sent.is_ok();
        match sent {
            Ok(offset) if !letter.is_timer => {
                assert!(Some(offset) > last, "the letter {number} has overtaken an earlier one");
                assert!(
                    letter.seen_at.is_none_or(|it| it == offset),
                    "the letter {number} is not where it was put"
                );
                assert_eq!(acknowledged[id].insert(offset, number), None, "{offset} was given twice");
            }
            Ok(_) | Err(Failure::Silence) => {}
            Err(Failure::Refused(error)) => {
                assert_eq!(letter.seen_at, None, "the refused letter {number} was stored");
                letter.is_refused = true;
                match error {
                    BrokerError::Moving(_) => self.world.count("sends refused in a move"),
                    BrokerError::NotLeader { .. } => {}
                    error => panic!("unprovoked: {error}"),
                }
            }
        }
    }

    pub async fn consume(self: Rc<Self>, id: u32) {
        self.at_leader(id, async |_, queue| queue.commit_offset(ABSENTEE, 0).await).await;
        let mut offset = 0;
        loop {
            offset = self.read_on(id, offset).await;
            self.pause(self.world.pick(&[5, 5, 5, 100])).await;
            if self.is_ending.get() || !self.world.one_in(4) {
                continue;
            }
            if self.world.one_in(8) {
                let seen = Vec::from_iter(self.ledger.borrow().seen[id as usize].keys().copied().chain([0]));
                offset = self.world.pick(&seen);
                self.world.count("rewinds");
            }
            self.at_leader(id, async move |_, queue| queue.commit_offset(READER, offset as i64).await).await;
            self.pause(30).await;
            let stored = self.at_leader(id, async |_, queue| queue.group_offset(READER, false).await).await;
            let stored = stored.expect("a committed offset");
            self.ledger.borrow().assert_same_place(id, stored, offset, "the group's offset");
            offset = stored;
        }
    }

    async fn read_on(self: &Rc<Self>, id: u32, offset: u64) -> u64 {
        let read = self.at_leader(id, async move |core, queue| {
            let consumer = core.consumer(READER, TOPIC, queue.queue_id()).await?;
            let pull = Pull { consumer, offset: offset as i64, count_max: 32, filter: Filter::All };
            queue.pull(READER, &pull, 1 << 20).await
        });
        let ((pulled, delta), ledger) = (read.await, &mut *self.ledger.borrow_mut());
        let (mut rest, mut given) = (&pulled.messages[..], Vec::new());
        while let Some(message) = Message::decode(&mut rest) {
            given.push(message.queue_offset + delta);
            ledger.see(id as usize, message.queue_offset + delta, &message);
        }
        assert_eq!(given.is_empty(), pulled.status != PullStatus::Found);
        assert!(pulled.next_offset >= offset, "a reader was sent back from {offset}: {pulled:?}");
        for (passed, _) in ledger.acknowledged[id as usize].range(offset..pulled.next_offset) {
            assert!(given.contains(passed), "a reader of queue {id} was led past {passed}");
        }
        pulled.next_offset
    }

    pub async fn check_searches(self: &Rc<Self>, id: u32) {
        let seen = Vec::from_iter(self.ledger.borrow().seen[id as usize].iter().map(|(&at, it)| (at, it.1)));
        let (Some(&first), Some(&last)) = (seen.first(), seen.last()) else { return };
        let ends = self.at_leader(id, async |_, queue| {
            Ok((queue.min_offset().await?, queue.max_offset().await?, queue.earliest_store_time().await?))
        });
        let (min_offset, max_offset, earliest_ms) = ends.await;
        assert!(min_offset <= first.0 && max_offset > last.0 && earliest_ms == Some(first.1));
        for _ in 0..10 {
            let time_ms = self.world.pick(&seen).1 + self.world.pick(&[-1, 0, 1]);
            let found = self.at_leader(id, async move |_, queue| {
                let lower = queue.offset_at_time(time_ms, Boundary::Lower).await?;
                Ok((lower, queue.offset_at_time(time_ms, Boundary::Upper).await?))
            });
            let (lower, upper) = found.await;
            let expected = seen.iter().find(|it| it.1 >= time_ms).map_or(last.0 + 1, |it| it.0);
            assert!(lower == expected || lower > last.0 && expected > last.0, "{lower} is not {expected}");
            assert_eq!(upper, seen.iter().rfind(|it| it.1 <= time_ms).unwrap_or(&first).0);
        }
    }

    pub async fn check_absentee(self: &Rc<Self>, id: u32) {
        let asked = self.at_leader(id, async |_, queue| {
            Ok((queue.group_offset(ABSENTEE, false).await?, queue.min_offset().await?))
        });
        let (stored, min_offset) = asked.await;
        assert!(stored.is_some_and(|it| it <= min_offset), "an absent group has lost its place: {stored:?}");
    }
}
