//! A device with a lasting session, and the gateway's part between it and its [`Link`].

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use futures_lite::FutureExt;

use super::ledger::Ledger;
use crate::mqtt::{
    Ack, Batch, Farewell, Hello, Letter, Link, NEVER, Options, Outlet, Parcel, Qos, SendRetained, Will, Wish,
    topic,
};
use crate::sim::process::Process;
use crate::{BrokerError, Durability};

#[derive(Clone, Copy)]
pub enum Part {
    Publisher(Qos),
    Subscriber(&'static str, Qos),
}

pub struct Device {
    pub client: Arc<str>,
    number: usize,
    part: Part,
    ledger: Rc<RefCell<Ledger>>,
    has_session: Cell<bool>,
    is_subscribed: Cell<bool>,
    /// Its own messages that are not finished, by packet id. One that has had its PUBREC has no letter.
    outbox: RefCell<VecDeque<(u16, Option<Letter<'static>>)>>,
    /// The ids of the QoS 2 messages that it has taken, with their serial numbers, until their PUBREL.
    held: RefCell<BTreeMap<u16, usize>>,
}

/// Packets on their way to the device. They are lost with the connection.
struct Wire {
    packets: RefCell<VecDeque<Packet>>,
    /// After so many messages its user is revoked, until the next connection.
    admissions_left: Cell<u64>,
}

enum Packet {
    Publish { letter: Letter<'static>, id: u16, is_duplicate: bool },
    Release(u16),
}

impl Wire {
    async fn carry(&self, process: &Process, link: &Link) {
        match link.deliver(self).await {
            BrokerError::Forbidden(_) if self.is_barred("") => {}
            error => process.excuse(&error),
        }
    }
}

impl Outlet for Wire {
    type Charge = ();

    fn count_max(&self) -> usize {
        usize::MAX
    }

    fn has_room(&self, _: usize) -> bool {
        true
    }

    async fn room_for(&self, _: usize) {}

    fn charge(&self, _: usize) {}

    fn admits(&self, _: &Parcel) -> bool {
        self.admissions_left.replace(self.admissions_left.get().saturating_sub(1)) > 0
    }

    fn is_barred(&self, _: &str) -> bool {
        self.admissions_left.get() == 0
    }

    fn send(&self, parcels: &[Parcel]) {
        self.packets.borrow_mut().extend(parcels.iter().map(
            |Parcel { letter, id, is_duplicate, .. }| Packet::Publish {
                letter: letter.clone().into_owned(),
                id: *id,
                is_duplicate: *is_duplicate,
            },
        ));
    }

    fn release(&self, id: u16) {
        self.packets.borrow_mut().push_back(Packet::Release(id));
    }
}

impl Device {
    pub fn new((number, part): (usize, Part), ledger: Rc<RefCell<Ledger>>) -> Rc<Self> {
        let (has_session, is_subscribed, outbox, held) = Default::default();
        let client = format!("device-{number}").into();
        let device = Self { client, number, part, ledger, has_session, is_subscribed, outbox, held };
        if let Part::Subscriber(filter, _) = part {
            device.ledger.borrow_mut().add_reader(device.reader(), filter);
        }
        device.into()
    }

    fn reader(&self) -> &str {
        match self.part {
            Part::Subscriber(filter, _) if topic::is_shared(filter) => filter,
            _ => &self.client,
        }
    }

    pub fn unfinished(&self) -> Option<String> {
        (!self.outbox.borrow().is_empty() || !self.held.borrow().is_empty())
            .then(|| format!("{} has an exchange that does not end", self.client))
    }

    /// One connection, with pauses of up to so many ticks.
    pub async fn visit(&self, process: &Rc<Process>, pause_ticks: u32) {
        let (world, is_peace, peer) = (&process.world, process.winding_down.get(), ([10, 0, 0, 9], 1).into());
        let will = (!is_peace && world.one_in(3))
            .then(|| self.compose(format!("will/{}", self.number), Qos::AtLeastOnce, false, 8));
        let hello = Hello {
            client: self.client.clone(),
            expiry_seconds: NEVER,
            will: will.clone().map(|letter| Will { letter, delay_seconds: 0, born_host: peer }.into()),
            flights_max: world.pick(&[1, 3, 100]),
            ..Hello::default()
        };
        let (link, is_present) = match process.core().mqtt_connect(peer, hello).await {
            Ok(connected) => connected,
            Err(error) => return process.excuse(&error),
        };
        assert!(is_present >= self.has_session.replace(true), "{} has lost its session", self.client);
        world.trace(format_args!("{} connected, with the will {will:?}", self.client));
        if is_present {
            world.count("sessions resumed");
        }
        self.ledger.borrow_mut().note_connack(&self.client);
        will.iter().for_each(|will| self.ledger.borrow_mut().promise(will));

        let admissions = if !is_peace && world.one_in(4) { world.number(..6) } else { u64::MAX };
        let wire = Wire { packets: RefCell::default(), admissions_left: admissions.into() };
        let talk = async {
            self.subscribe(process, &link).await?;
            let deliver = async {
                wire.carry(process, &link).await;
                None
            };
            let act = async {
                for _ in 0..if is_peace { 12 } else { world.number(..12) } {
                    process.pause(pause_ticks).await;
                    self.publish(process, &link).await?;
                    self.receive(process, &link, &wire).await?;
                }
                Some(())
            };
            act.or(deliver).await
        };
        let drops_will = talk.await.is_some() && world.one_in(2);
        will.iter().filter(|_| drops_will).for_each(|will| self.ledger.borrow_mut().withdraw(will));
        if drops_will || is_peace || world.one_in(2) {
            return link.end(Farewell { drops_will, expiry_seconds: None }).await;
        }
        // The broker does not notice that it has gone, and goes on sending.
        let process = process.clone();
        world.spawn(async move {
            link.evicted().or(wire.carry(&process, &link)).await;
            process.world.count("sessions taken over");
            link.end(Farewell::default()).await;
        });
    }

    fn compose(&self, topic: String, qos: Qos, retain: bool, bytes: usize) -> Letter<'static> {
        let letter = Letter {
            topic: topic.into(),
            qos,
            retain,
            client: self.client.to_string().into(),
            ..Letter::default()
        };
        self.ledger.borrow_mut().compose(letter, bytes)
    }

    /// Like the two below, it gives `None` if the connection ends.
    async fn subscribe(&self, process: &Process, link: &Link) -> Option<()> {
        let Part::Subscriber(filter, qos) = self.part else { return Some(()) };
        if !self.is_subscribed.get() || process.world.one_in(8) {
            let wish = Wish {
                filter: filter.into(),
                options: Options { qos, ..Options::default() },
                retained: SendRetained::Always,
            };
            link.subscribe(vec![wish]).await.map_err(|error| process.excuse(&error)).ok()?;
            self.is_subscribed.set(true);
            self.ledger.borrow_mut().note_suback(self.reader());
        }
        Some(())
    }

    async fn publish(&self, process: &Process, link: &Link) -> Option<()> {
        let (Part::Publisher(qos), world) = (self.part, &process.world) else { return Some(()) };
        if self.outbox.borrow().is_empty() && !process.winding_down.get() {
            // So few ids that each is soon used again.
            for id in 1..=world.number(1..4) as u16 {
                let topic = format!("{}/{}/x", world.pick(&["a", "b"]), self.number);
                let letter = self.compose(topic, qos, world.one_in(4), world.pick(&[8, 8, 900]));
                self.outbox.borrow_mut().push_back((id, Some(letter)));
            }
        }
        while let Some((id, letter)) = { self.outbox.borrow().front().cloned() } {
            match &letter {
                Some(_) if qos == Qos::ExactlyOnce && link.has_receipt(id) => {
                    world.count("QoS 2 messages published again")
                }
                Some(letter) => self.store(process, link, letter, id).await?,
                None => link.release(&[id]).await.map_err(|error| process.excuse(&error)).ok()?,
            }
            keeps_connection(process)?;
            letter.iter().for_each(|letter| self.ledger.borrow_mut().promise(letter));
            self.outbox.borrow_mut().pop_front();
            if letter.is_some() && qos == Qos::ExactlyOnce {
                self.outbox.borrow_mut().push_front((id, None));
            }
        }
        Some(())
    }

    async fn store(&self, process: &Process, link: &Link, letter: &Letter<'static>, id: u16) -> Option<()> {
        process.world.trace(format_args!(
            "{} publishes {} as {id}",
            self.client,
            super::ledger::serial(letter)
        ));
        let mut batch = Batch::expecting(0);
        if letter.retain || link.stage(&mut batch, &process.core().catalog(), letter, id, 0).is_err() {
            batch =
                link.stage_alone(letter.clone(), id).await.map_err(|error| process.excuse(&error)).ok()?;
        }
        let stored = link.submit(batch).await;
        let durability = stored[0].outcome().map_err(|error| process.excuse(error)).ok()?;
        (durability == Durability::Committed).then_some(())
    }

    async fn receive(&self, process: &Process, link: &Link, wire: &Wire) -> Option<()> {
        let world = &process.world;
        while let Some(packet) = { wire.packets.borrow_mut().pop_front() } {
            let (id, ack) = match packet {
                Packet::Release(id) => {
                    self.held.borrow_mut().remove(&id);
                    (id, Ack::Completed)
                }
                Packet::Publish { letter, id, is_duplicate } => {
                    let serial = super::ledger::serial(&letter);
                    world.trace(format_args!("{} gets {serial} as {id}", self.client));
                    let known =
                        (letter.qos == Qos::ExactlyOnce).then(|| self.held.borrow_mut().insert(id, serial));
                    let is_known =
                        known.flatten().inspect(|&it| assert_eq!(it, serial, "under the id {id}")).is_some();
                    let events = [
                        (is_duplicate, "MQTT messages sent again"),
                        (is_known, "QoS 2 messages that the device knew"),
                        (letter.retain, "retained messages delivered"),
                        (letter.topic.starts_with("will"), "wills delivered"),
                        (topic::is_shared(self.reader()), "shared messages delivered"),
                    ];
                    events.iter().filter(|it| it.0).for_each(|it| world.count(it.1));
                    if !is_known {
                        self.ledger.borrow_mut().note_delivery(self.reader(), &letter);
                    }
                    (id, if letter.qos == Qos::ExactlyOnce { Ack::Received } else { Ack::Taken })
                }
            };
            keeps_connection(process)?;
            if ack == Ack::Received {
                assert!(link.note_receipt(id), "the broker does not know the id {id}");
                link.save().await.map_err(|error| process.excuse(&error)).ok()?;
                wire.release(id);
            } else {
                link.acknowledge(id, ack);
            }
            link.go_on();
        }
        Some(())
    }
}

/// Or it breaks, and the answer that was due is lost.
fn keeps_connection(process: &Process) -> Option<()> {
    (process.winding_down.get() || !process.world.one_in(20)).then_some(())
}
