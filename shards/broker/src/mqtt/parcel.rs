//! A message on its way to one client, and the client's end of that way.

use rmq_engine::mqtt::session::Options;
use rmq_engine::mqtt::window::Ack;
use rmq_wire::message::Message;

use super::{Letter, Retained};

/// A message as one client is to get it.
#[derive(Debug)]
pub struct Parcel<'a> {
    pub letter: Letter<'a>,
    /// Its packet id, or 0 at QoS 0.
    pub id: u16,
    pub is_duplicate: bool,
    /// [`Options::identifier`].
    pub subscription: u32,
}

/// A client's socket, as far as deliveries go.
pub trait Outlet {
    /// Memory that is in use until this is dropped.
    type Charge;

    /// How many messages it takes at a time; at least 1.
    fn count_max(&self) -> usize;
    fn has_room(&self, bytes: usize) -> bool;
    /// Ends when the client has taken most of what it was sent, and may be sent this much more.
    fn room_for(&self, bytes: usize) -> impl Future<Output = ()>;
    fn charge(&self, bytes: usize) -> Self::Charge;
    /// One that is not admitted is passed over for good, unless its subscription is barred. It has no id yet.
    fn admits(&self, parcel: &Parcel) -> bool;
    /// Whether the subscription must stand still, since what it passed over would be lost to those who may have it:
    /// the client's next connection, or the other members of its share.
    fn is_barred(&self, written: &str) -> bool;
    fn send(&self, parcels: &[Parcel]);
    /// A PUBREL.
    fn release(&self, id: u16);
}

impl<'a> Parcel<'a> {
    /// It has not [aged](Letter::age).
    pub(super) fn of_message(message: &Message<'a>, filter: &str, options: Options) -> Option<Self> {
        let mut letter = Letter::of(message, filter)?;
        letter.retain &= options.retain_as_published;
        Some(Self::new(letter, options))
    }

    pub(super) fn of_retained(retained: &'a Retained, options: Options, now_ms: i64) -> Self {
        let mut letter = retained.letter.borrowed();
        letter.age(now_ms - retained.stored_at_ms);
        Self::new(letter, options)
    }

    fn new(letter: Letter<'a>, options: Options) -> Self {
        let letter = Letter { qos: letter.qos.min(options.qos), ..letter };
        Self { letter, id: 0, is_duplicate: false, subscription: options.identifier }
    }

    pub(super) fn awaits(&self) -> Option<Ack> {
        [None, Some(Ack::Taken), Some(Ack::Received)][self.letter.qos as usize]
    }
}
