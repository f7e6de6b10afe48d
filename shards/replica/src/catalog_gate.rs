//! Keeps a follower's shards from getting ahead of its catalog. If they did and it became the master,
//! it could give the id of a topic that it never heard of to another, along with the messages.

use std::sync::Mutex;

use event_listener::Event;
use rmq_store::Position;

/// Shards come here only when the catalog has changed, so its lock is not on a message's path.
#[derive(Default)]
pub(crate) struct CatalogGate {
    /// The id of a master's epoch, and how far the catalog is synced as that master has it.
    synced: Mutex<(u64, Position)>,
    moved: Event,
}

impl CatalogGate {
    pub fn open_to(&self, reign: u64, position: Position) {
        *self.synced.lock().expect("a panic aborts") = (reign, position);
        self.moved.notify(usize::MAX);
    }

    pub async fn pass(&self, reign: u64, position: Position) {
        loop {
            let moved = self.moved.listen();
            let synced = *self.synced.lock().expect("a panic aborts");
            if synced.0 == reign && synced.1 >= position {
                return;
            }
            moved.await;
        }
    }
}
