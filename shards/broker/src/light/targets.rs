//! Which light queues get a message.

use crate::{Core, Queue};

/// Visits the queues for one `name` that a message of `topic` lists. A queue may be visited more than once.
pub(super) fn targets_of(core: &Core, topic: &str, name: &str, visit: &mut impl FnMut(Queue)) {
    visit(super::locate(core.catalog().light_queues(), name));
    core.visit_mqtt_filters(topic, name, visit);
}
