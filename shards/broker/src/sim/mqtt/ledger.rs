//! What the devices were promised, and what they have seen. A message's body is its serial number.

use std::collections::{BTreeMap, BTreeSet};

use crate::mqtt::{Letter, Qos, topic};

#[derive(Default)]
pub struct Ledger {
    /// By serial number.
    messages: Vec<Entry>,
    /// By whoever must get the messages: a device, or a share.
    readers: BTreeMap<String, Reader>,
    /// The wills whose devices have taken their leave in this life.
    withdrawn: BTreeMap<String, usize>,
}

struct Entry {
    letter: Letter<'static>,
    is_promised: bool,
    is_forbidden: bool,
}

struct Reader {
    filter: &'static str,
    /// The first message that was made after its SUBACK. `None` until then.
    from: Option<usize>,
    seen: BTreeSet<usize>,
    /// By topic.
    newest: BTreeMap<String, usize>,
}

pub fn serial(letter: &Letter) -> usize {
    str::from_utf8(&letter.body).ok().and_then(|text| text.trim().parse().ok()).expect("a body that was sent")
}

impl Ledger {
    pub fn compose(&mut self, letter: Letter<'static>, bytes: usize) -> Letter<'static> {
        let letter = Letter { body: format!("{:bytes$}", self.messages.len()).into_bytes().into(), ..letter };
        self.messages.push(Entry { letter: letter.clone(), is_promised: false, is_forbidden: false });
        letter
    }

    /// A message at its PUBACK or PUBREC, and a will at its CONNACK.
    pub fn promise(&mut self, letter: &Letter) {
        self.messages[serial(letter)].is_promised = true;
    }

    /// A DISCONNECT has no answer, so a crash may still send the will.
    pub fn withdraw(&mut self, will: &Letter) {
        self.messages[serial(will)].is_promised = false;
        self.withdrawn.insert(will.client.to_string(), serial(will));
    }

    /// A later CONNACK shows that the DISCONNECT is committed.
    pub fn note_connack(&mut self, client: &str) {
        self.withdrawn.remove(client).inspect(|&serial| self.messages[serial].is_forbidden = true);
        self.check_forbidden();
    }

    pub fn crash(&mut self) {
        self.withdrawn.clear();
    }

    pub fn add_reader(&mut self, name: &str, filter: &'static str) {
        self.readers.insert(
            name.into(),
            Reader { filter, from: None, seen: BTreeSet::new(), newest: BTreeMap::new() },
        );
    }

    pub fn note_suback(&mut self, reader: &str) {
        self.readers.get_mut(reader).expect("a reader").from.get_or_insert(self.messages.len());
    }

    pub fn note_delivery(&mut self, name: &str, letter: &Letter) {
        let (serial, reader) = (serial(letter), self.readers.get_mut(name).expect("a reader"));
        let sent = &self.messages[serial].letter;
        assert_eq!((&sent.topic, &sent.body), (&letter.topic, &letter.body));
        assert!(topic::matches(topic::unshared(reader.filter), &letter.topic), "{name} got {}", letter.topic);
        if letter.retain {
            return assert!(sent.retain, "{name} got {serial} as retained");
        }
        if !reader.seen.insert(serial) {
            return assert!(letter.qos < Qos::ExactlyOnce, "{name} got {serial} twice at QoS 2");
        }
        // Messages that were in flight when a device subscribed may reach it only as repeats, and so out of order.
        if !topic::is_shared(reader.filter) && reader.from.is_some_and(|from| serial >= from) {
            let newest = reader.newest.insert(letter.topic.to_string(), serial);
            assert!(newest < Some(serial), "{name} got {serial} after {newest:?}");
        }
        self.check_forbidden();
    }

    fn check_forbidden(&self) {
        for (serial, _) in self.messages.iter().enumerate().filter(|(_, entry)| entry.is_forbidden) {
            assert!(
                self.readers.values().all(|it| !it.seen.contains(&serial)),
                "the will {serial} was withdrawn"
            );
        }
    }

    /// A promise that is still to be kept.
    pub fn debt(&self) -> Option<String> {
        self.readers.iter().find_map(|(name, reader)| {
            let is_owed = |serial: &usize| {
                let Entry { letter, is_promised, .. } = &self.messages[*serial];
                *is_promised
                    && topic::matches(topic::unshared(reader.filter), &letter.topic)
                    && !reader.seen.contains(serial)
            };
            (reader.from?..self.messages.len())
                .find(is_owed)
                .map(|serial| format!("{name} has not got {serial}"))
        })
    }

    /// Once every message has been acknowledged.
    pub fn check_retained<'a>(&self, kept: impl Iterator<Item = &'a Letter<'static>>) {
        let by_topic = |letter: &'_ Letter| (letter.topic.to_string(), serial(letter));
        let last =
            self.messages.iter().map(|entry| &entry.letter).filter(|letter| letter.retain).map(by_topic);
        assert_eq!(kept.map(by_topic).collect::<BTreeMap<_, _>>(), last.collect(), "the retained messages");
    }
}
