//! What one shard keeps in its log for MQTT.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::letter::Letter;
use super::session::{OVERHEAD_BYTES, Session, SessionChange};
use super::topic;

/// Of one page of retained messages.
const EXAMINED_MAX: usize = 4096;
/// No topic has it.
const MARK_START: char = '\0';

/// Stored as postcard, by position: add variants at the end, and never change one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MqttRecord<'a> {
    Opened {
        client: &'a str,
        session: Cow<'a, Session>,
    },
    Changed {
        client: &'a str,
        change: SessionChange,
    },
    Ended {
        client: &'a str,
    },
    Retained(Arc<Retained>),
    Unretained {
        topic: &'a str,
    },
    /// These packet ids stand for QoS 2 messages that were stored with this record, and must not be stored again.
    Received {
        session: u64,
        ids: Vec<u16>,
    },
    Released {
        session: u64,
        ids: Vec<u16>,
    },
    /// `None` ends it.
    Share {
        name: &'a str,
        floor: Option<u64>,
    },
}

/// A copy, which outlives the retention of its topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retained {
    pub letter: Letter<'static>,
    /// Of its parent. It goes when that is deleted.
    pub topic_id: u32,
    pub stored_at_ms: i64,
}

impl Retained {
    pub fn byte_count(&self) -> usize {
        OVERHEAD_BYTES + self.letter.topic.len() + self.letter.byte_count()
    }

    /// Its topic, and then a mark that tells it from the topic's other messages. It is stored, so keep its form.
    pub fn label(&self) -> Box<str> {
        let mut mark = crc32fast::Hasher::new();
        mark.update(&self.stored_at_ms.to_le_bytes());
        mark.update(&self.letter.body);
        format!("{}{MARK_START}{:x}", self.letter.topic, mark.finalize()).into()
    }

    pub fn topic_of_label(label: &str) -> &str {
        label.split_once(MARK_START).map_or(label, |(topic, _)| topic)
    }

    /// An older release stored the topic alone.
    pub fn has_label(&self, label: &str) -> bool {
        label == self.letter.topic || *label == *self.label()
    }
}

/// Retained messages, by topic.
#[derive(Clone, Debug, Default)]
pub struct Page {
    pub messages: Vec<Arc<Retained>>,
    /// There may be more, after this topic.
    pub resume_after: Option<String>,
}

impl Page {
    /// Of several shards' pages, as far as all of them reach.
    pub fn merge(pages: Vec<Self>) -> Self {
        let resume_after = pages.iter().filter_map(|page| page.resume_after.clone()).min();
        let mut messages = Vec::from_iter(pages.into_iter().flat_map(|page| page.messages));
        messages.retain(|it| resume_after.as_deref().is_none_or(|last| &*it.letter.topic <= last));
        messages.sort_by(|one, other| one.letter.topic.cmp(&other.letter.topic));
        Self { messages, resume_after }
    }
}

#[derive(Default)]
pub struct MqttState {
    sessions: BTreeMap<Arc<str>, Session>,
    /// When a will is to be sent, or a session to end.
    due: BTreeSet<(i64, Arc<str>)>,
    session_bytes: usize,
    retained: BTreeMap<Box<str>, Arc<Retained>>,
    retained_bytes: usize,
    receipts: BTreeSet<(u64, u16)>,
    shares: BTreeMap<Box<str>, u64>,
}

impl MqttState {
    /// Whether it holds anything that is placed by its name.
    pub fn is_in_use(&self) -> bool {
        !(self.sessions.is_empty() && self.retained.is_empty() && self.shares.is_empty())
    }

    pub fn session(&self, client: &str) -> Option<&Session> {
        self.sessions.get(client)
    }

    /// By client id.
    pub fn sessions_from(&self, first: &str) -> impl Iterator<Item = (&Arc<str>, &Session)> {
        self.sessions.range::<str, _>((Bound::Included(first), Bound::Unbounded))
    }

    /// The earliest first.
    pub fn due(&self) -> impl Iterator<Item = &(i64, Arc<str>)> {
        self.due.iter()
    }

    /// Their count, and about the memory that they take.
    pub fn session_totals(&self) -> (usize, usize) {
        (self.sessions.len(), self.session_bytes)
    }

    pub fn retained_totals(&self) -> (usize, usize) {
        (self.retained.len(), self.retained_bytes)
    }

    pub fn retained(&self, topic: &str) -> Option<&Arc<Retained>> {
        self.retained.get(topic)
    }

    /// Up to `count_max` that are `wanted`, of the topics after `after` that begin with `prefix`.
    pub fn retained_page(
        &self,
        (prefix, after): (&str, &str),
        count_max: usize,
        wanted: impl Fn(&Retained) -> bool,
    ) -> Page {
        let start = if after < prefix { Bound::Included(prefix) } else { Bound::Excluded(after) };
        let candidates = self.retained.range::<str, _>((start, Bound::Unbounded));
        let mut page = Page::default();
        for (index, (topic, retained)) in candidates.take_while(|(it, _)| it.starts_with(prefix)).enumerate()
        {
            page.messages.extend(wanted(retained).then(|| retained.clone()));
            if page.messages.len() >= count_max || index + 1 == EXAMINED_MAX {
                page.resume_after = Some(topic.to_string());
                break;
            }
        }
        page
    }

    /// The same for a filter.
    pub fn retained_matches(&self, filter: &str, after: &str, count_max: usize) -> Page {
        if !topic::has_wildcard(filter) {
            let found = self.retained(filter).filter(|_| after < filter);
            return Page { messages: found.into_iter().cloned().collect(), resume_after: None };
        }
        let span = (topic::fixed_prefix(filter), after);
        self.retained_page(span, count_max, |retained| topic::matches(filter, &retained.letter.topic))
    }

    pub fn receipts_of(&self, session: u64) -> Vec<u16> {
        self.receipts.range((session, 0)..=(session, u16::MAX)).map(|&(_, id)| id).collect()
    }

    pub fn receipt_count(&self) -> usize {
        self.receipts.len()
    }

    pub fn sessions_with_receipts(&self) -> BTreeSet<u64> {
        self.receipts.iter().map(|&(session, _)| session).collect()
    }

    pub fn share_floor(&self, name: &str) -> Option<u64> {
        self.shares.get(name).copied()
    }

    pub fn share_names(&self) -> impl Iterator<Item = &str> {
        self.shares.keys().map(|name| &**name)
    }

    pub(crate) fn apply(&mut self, record: MqttRecord) {
        match record {
            MqttRecord::Opened { client, session } => {
                self.take_session(client);
                self.put_session(client.into(), session.into_owned());
            }
            MqttRecord::Changed { client, change } => {
                if let Some((client, mut session)) = self.take_session(client) {
                    session.apply(change);
                    self.put_session(client, session);
                }
            }
            MqttRecord::Ended { client } => drop(self.take_session(client)),
            MqttRecord::Retained(retained) => {
                self.retained_bytes += retained.byte_count();
                let old = self.retained.insert((*retained.letter.topic).into(), retained);
                self.retained_bytes -= old.map_or(0, |old| old.byte_count());
            }
            MqttRecord::Unretained { topic } => {
                self.retained_bytes -= self.retained.remove(topic).map_or(0, |old| old.byte_count());
            }
            MqttRecord::Received { session, ids } => {
                self.receipts.extend(ids.iter().map(|&id| (session, id)))
            }
            MqttRecord::Released { session, ids } => {
                ids.iter().for_each(|&id| _ = self.receipts.remove(&(session, id)));
            }
            MqttRecord::Share { name, floor: Some(floor) } => drop(self.shares.insert(name.into(), floor)),
            MqttRecord::Share { name, floor: None } => drop(self.shares.remove(name)),
        }
    }

    fn take_session(&mut self, client: &str) -> Option<(Arc<str>, Session)> {
        let (client, session) = self.sessions.remove_entry(client)?;
        self.session_bytes -= client.len() + session.byte_count();
        session.due_ms().inspect(|&due_ms| _ = self.due.remove(&(due_ms, client.clone())));
        Some((client, session))
    }

    fn put_session(&mut self, client: Arc<str>, session: Session) {
        self.session_bytes += client.len() + session.byte_count();
        self.due.extend(session.due_ms().map(|due_ms| (due_ms, client.clone())));
        self.sessions.insert(client, session);
    }

    /// The records that rebuild this state.
    pub(crate) fn records(&self) -> impl Iterator<Item = MqttRecord<'_>> {
        let sessions = self
            .sessions
            .iter()
            .map(|(client, it)| MqttRecord::Opened { client, session: Cow::Borrowed(it) });
        let receipts = (self.sessions_with_receipts().into_iter())
            .map(|session| MqttRecord::Received { session, ids: self.receipts_of(session) });
        let shares = self.shares.iter().map(|(name, &floor)| MqttRecord::Share { name, floor: Some(floor) });
        sessions
            .chain(self.retained.values().cloned().map(MqttRecord::Retained))
            .chain(receipts)
            .chain(shares)
    }
}
