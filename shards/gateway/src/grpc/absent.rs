//! Push consumers whose connection has ended while they held messages. One may come back on any core, and the core that
//! renews its messages must learn of that.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Weak};

const SLOT_COUNT: usize = 1 << 12;

/// A clone is the same list. Few calls but those of a client that is on it take its lock, and none waits for that.
#[derive(Clone, Default)]
pub(crate) struct Absentees(Arc<List>);

struct List {
    /// How many places the client ids with each hash have.
    counts: Box<[AtomicU32]>,
    /// By client id. A client may have left several connections.
    flags: Mutex<HashMap<Box<str>, Vec<Weak<AtomicBool>>>>,
}

impl Default for List {
    fn default() -> Self {
        Self { counts: (0..SLOT_COUNT).map(|_| AtomicU32::new(0)).collect(), flags: Mutex::default() }
    }
}

impl List {
    fn count(&self, client_id: &str) -> &AtomicU32 {
        &self.counts[rustc_hash::FxBuildHasher.hash_one(client_id) as usize % SLOT_COUNT]
    }
}

/// A place on the list, until it is dropped.
pub(super) struct Absence {
    list: Arc<List>,
    client_id: Box<str>,
    is_heard: Arc<AtomicBool>,
}

impl Absentees {
    pub(super) fn add(&self, client_id: &str) -> Absence {
        let (is_heard, mut flags) = (Arc::default(), self.0.flags.lock().expect("no panic under it"));
        flags.entry(client_id.into()).or_default().push(Arc::downgrade(&is_heard));
        self.0.count(client_id).fetch_add(1, Ordering::Relaxed);
        Absence { list: self.0.clone(), client_id: client_id.into(), is_heard }
    }

    /// If another core has the lock, the client's next call is heard instead.
    pub(super) fn hear(&self, client_id: &str) {
        if self.0.count(client_id).load(Ordering::Relaxed) > 0
            && let Ok(flags) = self.0.flags.try_lock()
        {
            let flags = flags.get(client_id).into_iter().flatten().filter_map(Weak::upgrade);
            flags.for_each(|is_heard| is_heard.store(true, Ordering::Relaxed));
        }
    }
}

impl Absence {
    /// Whether the client has made a call since this was last asked.
    pub fn was_heard(&self) -> bool {
        self.is_heard.swap(false, Ordering::Relaxed)
    }
}

impl Drop for Absence {
    fn drop(&mut self) {
        let mut flags = self.list.flags.lock().expect("no panic under it");
        let own = flags.get_mut(&self.client_id).expect("a client on the list");
        own.retain(|flag| flag.as_ptr() != Arc::as_ptr(&self.is_heard));
        if own.is_empty() {
            flags.remove(&self.client_id);
        }
        self.list.count(&self.client_id).fetch_sub(1, Ordering::Relaxed);
    }
}

#[test]
fn only_an_absent_clients_calls_come_to_the_lock() {
    let absentees = Absentees::default();
    let count = |client_id| absentees.0.count(client_id).load(Ordering::Relaxed);
    let absence = absentees.add("gone");
    absentees.hear("present");
    assert_eq!((absence.was_heard(), count("present")), (false, 0));
    absentees.hear("gone");
    assert!(absence.was_heard());
    drop(absence);
    assert_eq!(count("gone"), 0);
}
