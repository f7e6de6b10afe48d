//! Finds the transactions that have no verdict.
//!
//! RocketMQ stores a half message again at each check, and a verdict may name any of the copies. Since 5.0 verdicts
//! reach the log seconds late, so a commit is also known by the message that it has stored.

use std::collections::{HashMap, HashSet};

use rmq_wire::message::{Message, property, sys_flag};
use rmq_wire::name;

use super::topics::{HALVES_TOPIC, VERDICTS_TOPIC};
use super::{Wait, Waiting, destination, number};
use crate::digest::Identity;
use crate::source::config::Config;

/// On a copy that was made while its transaction was too young to be checked.
pub(crate) const FIRST_OFFSET: &str = "TRAN_PREPARED_QUEUE_OFFSET";
const CHECKING_GROUP: &str = "CID_RMQ_SYS_TRANS";
/// With `transRocksDBEnable`, a verdict has its half message's position in this property.
const DECIDED_POSITION: &str = "TRANS_OFFSET";
/// Added to such a position, to tell it from an offset.
const BY_POSITION: u64 = 1 << 63;
/// Far more verdicts than come between a check's start and its copy.
const DECIDED_COUNT_MAX: usize = 1 << 18;

struct Transaction {
    /// The name by which a verdict knows each copy, and its position. The oldest is first.
    copies: Vec<(u64, u64)>,
    check_count: u32,
}

#[derive(Default)]
pub(super) struct Halves {
    open: HashMap<Identity, Vec<Transaction>>,
    by_name: HashMap<u64, Identity>,
    /// The latest transactions to get a verdict, and those before them.
    decided: [HashSet<Identity>; 2],
}

impl Halves {
    pub fn add_half(&mut self, message: &Message) {
        let name =
            if message.topic == HALVES_TOPIC { message.queue_offset } else { BY_POSITION | message.position };
        let (identity, copy) = (identity(message), (name, message.position));
        let (checks, first_offset) =
            (number(message, property::TRANSACTION_CHECK_TIMES), number(message, FIRST_OFFSET));
        let check_count = checks.unwrap_or(0).clamp(0, i32::MAX.into()) as u32;
        let is_copy = checks.is_some() || first_offset.is_some();
        if is_copy
            && !self.open.contains_key(&identity)
            && self.decided.iter().any(|set| set.contains(&identity))
        {
            return;
        }
        let alike = self.open.entry(identity).or_default();
        // Each check raises the count, and the oldest copy is checked first.
        let is_earlier = |open: &&mut Transaction| match checks {
            Some(_) => open.check_count < check_count,
            None => first_offset.is_some(),
        };
        match alike.iter_mut().filter(is_earlier).min_by_key(|open| open.copies.last().copied()) {
            Some(open) => {
                open.copies.push(copy);
                open.check_count = check_count;
            }
            None => alike.push(Transaction { copies: vec![copy], check_count }),
        }
        self.by_name.insert(name, identity);
    }

    pub fn add_verdicts(&mut self, message: &Message) {
        let (list, kind) = match message.topic {
            VERDICTS_TOPIC => (str::from_utf8(message.body).ok(), 0),
            _ => (message.property(DECIDED_POSITION), BY_POSITION),
        };
        for number in list.unwrap_or_default().split(',').filter_map(|number| number.parse::<u64>().ok()) {
            if let Some(&identity) = self.by_name.get(&(kind | number)) {
                self.decide(identity, |(name, _)| name == kind | number);
            }
        }
    }

    /// Takes in a message of any other topic, which may be a commit or a transaction that was given up.
    pub fn note_message(&mut self, message: &Message) {
        if self.open.is_empty() {
            return;
        }
        if message.topic == name::UNDECIDED_TOPIC {
            self.close(identity(message), |_| true);
        } else if message.sys_flag & sys_flag::TRANSACTION_MASK == sys_flag::TRANSACTION_COMMIT {
            self.decide(identity(message), |(_, position)| position == message.prepared_position);
        }
    }

    fn decide(&mut self, identity: Identity, is_named: impl Fn((u64, u64)) -> bool) {
        if self.close(identity, is_named) {
            if self.decided[0].len() == DECIDED_COUNT_MAX {
                self.decided[1] = std::mem::take(&mut self.decided[0]);
            }
            self.decided[0].insert(identity);
        }
    }

    /// Says whether such a transaction was open.
    fn close(&mut self, identity: Identity, is_named: impl Fn((u64, u64)) -> bool) -> bool {
        let Some(alike) = self.open.get_mut(&identity) else { return false };
        let Some(index) = alike.iter().position(|open| open.copies.iter().copied().any(&is_named)) else {
            return false;
        };
        alike.remove(index).copies.iter().for_each(|(name, _)| _ = self.by_name.remove(name));
        if alike.is_empty() {
            self.open.remove(&identity);
        }
        true
    }

    /// RocketMQ is done with the copies before its own offset. The first copy is carried, as later ones lose fields.
    pub fn into_waiting(self, config: &Config) -> impl Iterator<Item = Waiting> {
        let next = config.offset(HALVES_TOPIC, CHECKING_GROUP, 0).unwrap_or(0);
        let open = self.open.into_values().flatten();
        open.filter(move |open| open.copies.iter().any(|&(name, _)| name >= next)).map(|open| Waiting {
            position: open.copies[0].1,
            wait: Wait::Verdict { check_count: open.check_count },
        })
    }
}

fn identity(message: &Message) -> Identity {
    Identity::in_queue(message, destination(message).unwrap_or_default())
}
