//! Looking at files again. Reading may block, so it has a thread of its own.

use std::sync::Arc;
use std::time::Duration;

const PERIOD: Duration = Duration::from_millis(500);

/// Calls `look` now and then, until `watched` is dropped.
pub(crate) fn keep_looking<T: Send + Sync + 'static>(watched: &Arc<T>, look: fn(&T)) -> std::io::Result<()> {
    let watched = Arc::downgrade(watched);
    let watch = move || {
        while watched.upgrade().inspect(|watched| look(watched)).is_some() {
            std::thread::sleep(PERIOD);
        }
    };
    std::thread::Builder::new().name("files".into()).spawn(watch).map(drop)
}
