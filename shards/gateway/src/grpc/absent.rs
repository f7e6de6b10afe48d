//! Push consumers whose connection has ended while they held messages. One may come back on any core, and the core that
//! renews its messages must learn of that.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

/// A clone is the same list. It is locked only while it has somebody, and a call never waits for the lock.
#[derive(Clone, Default)]
pub(crate) struct Absentees(Arc<List>);

#[derive(Default)]
struct List {
    has_any: AtomicBool,
    /// By client id. A client may have left several connections.
    flags: Mutex<HashMap<Box<str>, Vec<Weak<AtomicBool>>>>,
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
        self.0.has_any.store(true, Ordering::Relaxed);
        Absence { list: self.0.clone(), client_id: client_id.into(), is_heard }
    }

    /// If another core has the lock, the client's next call is heard instead.
    pub(super) fn hear(&self, client_id: &str) {
        if self.0.has_any.load(Ordering::Relaxed)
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
        self.list.has_any.store(!flags.is_empty(), Ordering::Relaxed);
    }
}
