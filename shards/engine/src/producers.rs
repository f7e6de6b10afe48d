//! Where producers are connected, so that the broker can ask one about a transaction or hand it a reply.
//! None of it is stored: clients say it all again when they reconnect.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::membership::ConnectionId;

const ROSTER_BYTES_MAX: usize = 32 << 20;
/// So that one client cannot take the room of all others.
const CONNECTION_BYTES_MAX: usize = 1 << 20;
/// About what the maps spend on one connection or one of its groups, beside the name.
const ITEM_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "producer groups may take {CONNECTION_BYTES_MAX} bytes a connection and {ROSTER_BYTES_MAX} in all; let producers share groups, or stop some"
)]
pub struct TooManyProducers;

/// Connections by a name, and then by when they first gave it.
type Index = imbl::OrdMap<(Arc<str>, u64), ConnectionId>;

/// A clone costs nothing, and never changes.
#[derive(Clone, Debug, Default)]
pub struct Producers {
    by_group: Index,
    by_client: Index,
}

impl Producers {
    /// The oldest first.
    pub fn of_group(&self, group: &str) -> Vec<ConnectionId> {
        named(&self.by_group, group).collect()
    }

    /// The newest, since a client that has reconnected may have left a dead one behind.
    pub fn of_client(&self, client_id: &str) -> Option<ConnectionId> {
        named(&self.by_client, client_id).next_back()
    }

    /// Each one's group, client id and connection.
    pub fn all(&self) -> Vec<(Arc<str>, Arc<str>, ConnectionId)> {
        let ids = HashMap::<_, _>::from_iter(self.by_client.keys().map(|(id, serial)| (serial, id)));
        self.by_group
            .iter()
            .map(|((group, serial), &connection)| (group.clone(), ids[serial].clone(), connection))
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.by_client.is_empty()
    }

    /// Whether one is an unchanged clone of the other.
    pub fn is_same(&self, other: &Self) -> bool {
        self.by_group.ptr_eq(&other.by_group) && self.by_client.ptr_eq(&other.by_client)
    }
}

fn named(index: &Index, name: &str) -> impl DoubleEndedIterator<Item = ConnectionId> {
    let name: Arc<str> = name.into();
    index.range((name.clone(), 0)..=(name, u64::MAX)).map(|(_, &connection)| connection)
}

struct Producer {
    client_id: Arc<str>,
    serial: u64,
    /// When it last spoke for each.
    groups: BTreeMap<Arc<str>, Instant>,
    bytes: usize,
}

/// The one writer of [`Producers`].
#[derive(Default)]
pub struct ProducerRoster {
    published: Producers,
    connections: HashMap<ConnectionId, Producer>,
    next_serial: u64,
    bytes: usize,
}

impl ProducerRoster {
    pub fn producers(&self) -> &Producers {
        &self.published
    }

    /// Adds to the connection's groups. One that gives another client id than before starts afresh.
    pub fn heartbeat(
        &mut self,
        connection: ConnectionId,
        client_id: &Arc<str>,
        groups: &[Arc<str>],
        now: Instant,
    ) -> Result<(), TooManyProducers> {
        if self.connections.get(&connection).is_some_and(|known| known.client_id != *client_id) {
            self.disconnect(connection);
        }
        groups.iter().try_for_each(|group| self.join(connection, client_id, group, now))
    }

    fn join(
        &mut self,
        connection: ConnectionId,
        client_id: &Arc<str>,
        group: &Arc<str>,
        now: Instant,
    ) -> Result<(), TooManyProducers> {
        let mut known = self.connections.get_mut(&connection);
        if let Some(heard) = known.as_mut().and_then(|known| known.groups.get_mut(group)) {
            *heard = now;
            return Ok(());
        }
        let (held, own) = known.map_or((0, cost(client_id)), |known| (known.bytes, 0));
        let added = own + cost(group);
        if held + added > CONNECTION_BYTES_MAX || self.bytes + added > ROSTER_BYTES_MAX {
            return Err(TooManyProducers);
        }
        let producer = self.connections.entry(connection).or_insert_with(|| {
            self.next_serial += 1;
            self.published.by_client.insert((client_id.clone(), self.next_serial), connection);
            Producer { client_id: client_id.clone(), serial: self.next_serial, groups: [].into(), bytes: 0 }
        });
        producer.groups.insert(group.clone(), now);
        producer.bytes += added;
        self.bytes += added;
        self.published.by_group.insert((group.clone(), producer.serial), connection);
        Ok(())
    }

    pub fn leave(&mut self, connection: ConnectionId, group: &str) {
        let Some(producer) = self.connections.get_mut(&connection) else { return };
        let Some((group, _)) = producer.groups.remove_entry(group) else { return };
        producer.bytes -= cost(&group);
        self.bytes -= cost(&group);
        self.published.by_group.remove(&(group, producer.serial));
        if producer.groups.is_empty() {
            self.bytes -= producer.bytes;
            self.published.by_client.remove(&(producer.client_id.clone(), producer.serial));
            self.connections.remove(&connection);
        }
    }

    pub fn disconnect(&mut self, connection: ConnectionId) {
        let known = self.connections.get(&connection);
        let groups: Vec<_> = known.into_iter().flat_map(|known| known.groups.keys()).cloned().collect();
        groups.iter().for_each(|group| self.leave(connection, group));
    }

    /// Drops the producers that have been silent for `timeout`.
    pub fn expire(&mut self, now: Instant, timeout: Duration) {
        let mut silent = Vec::new();
        for (&connection, producer) in &self.connections {
            let groups = producer.groups.iter().filter(|&(_, &heard)| now - heard >= timeout);
            silent.extend(groups.map(|(group, _)| (connection, group.clone())));
        }
        silent.iter().for_each(|(connection, group)| self.leave(*connection, group));
    }
}

fn cost(name: &str) -> usize {
    name.len() + ITEM_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: ConnectionId = ConnectionId { core: 1, number: 1 };
    const B: ConnectionId = ConnectionId { core: 0, number: 1 };
    const TIMEOUT: Duration = Duration::from_secs(120);

    #[test]
    fn a_producer_is_found_until_it_leaves_disconnects_or_falls_silent() {
        let (mut roster, now) = (ProducerRoster::default(), Instant::now());
        roster.heartbeat(A, &"a".into(), &["g".into(), "gg".into()], now).unwrap();
        roster.heartbeat(B, &"b".into(), &["g".into()], now).unwrap();
        let before = roster.producers().clone();
        assert_eq!((before.of_group("g"), before.of_group("gg")), (vec![A, B], vec![A]));
        roster.heartbeat(A, &"a".into(), &["g".into(), "gg".into()], now + TIMEOUT / 2).unwrap();
        assert!(roster.producers().is_same(&before));

        roster.expire(now + TIMEOUT, TIMEOUT);
        assert_eq!((roster.producers().of_group("g"), roster.producers().of_client("b")), (vec![A], None));
        roster.leave(A, "g");
        assert_eq!((roster.producers().of_group("g"), roster.producers().of_client("a")), (vec![], Some(A)));
        roster.disconnect(A);
        assert!(roster.producers().is_empty() && roster.published.by_group.is_empty() && roster.bytes == 0);
    }

    #[test]
    fn a_client_that_has_reconnected_is_found_on_its_new_connection() {
        let (mut roster, now) = (ProducerRoster::default(), Instant::now());
        for connection in [A, B] {
            roster.heartbeat(connection, &"a".into(), &["g".into()], now).unwrap();
        }
        assert_eq!(roster.producers().of_client("a"), Some(B));
        roster.disconnect(A);
        assert_eq!(roster.producers().of_client("a"), Some(B));
    }

    #[test]
    fn one_connection_cannot_fill_the_roster() {
        let (mut roster, now) = (ProducerRoster::default(), Instant::now());
        let groups: Vec<Arc<str>> = (0..5000).map(|number| number.to_string().into()).collect();
        assert_eq!(roster.heartbeat(A, &"a".into(), &groups, now), Err(TooManyProducers));
        assert!(roster.bytes <= CONNECTION_BYTES_MAX);
        assert_eq!(roster.heartbeat(B, &"b".into(), &groups[..10], now), Ok(()));
    }
}
