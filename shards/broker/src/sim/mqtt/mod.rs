//! MQTT's sessions through crashes. Devices keep their own side of a session, as real ones do, while their
//! connections break, are taken over, and lose packets in both directions.

mod device;
mod ledger;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use device::{Device, Part};
use futures_util::future::join_all;
use ledger::Ledger;
use rmq_guard::audit::Outcome;
use rmq_sim::Tally;
use rmq_sim::seeds::Simulation;

use super::process::{Life, Process};
use super::run::Run;
use super::{Bug, hunt};
use crate::mqtt::Qos::*;
use crate::mqtt::{Notary, Will};
use crate::{Flush, Settings, Tunables};

const SIMULATION: Simulation = Simulation { package: "rmq-broker", test: "mqtt_sessions", simulate };
/// In peace, every promise is kept within so many visits of each device.
const ROUNDS_MAX: u32 = 100;

fn simulate(seed: u64, tracing: bool) -> Tally {
    let run = Run::new(seed, tracing);
    let (world, ledger) = (&run.world, Rc::new(RefCell::new(Ledger::default())));
    let parts = [
        Part::Publisher(AtLeastOnce),
        Part::Publisher(ExactlyOnce),
        Part::Publisher(ExactlyOnce),
        Part::Subscriber("#", ExactlyOnce),
        Part::Subscriber(world.pick(&["a/+/x", "+/1/#", "b/2/x"]), world.pick(&[AtLeastOnce, ExactlyOnce])),
        Part::Subscriber("$share/g/a/#", AtLeastOnce),
        Part::Subscriber("$share/g/a/#", AtLeastOnce),
    ];
    let devices = Vec::from_iter(parts.into_iter().enumerate().map(|it| Device::new(it, ledger.clone())));
    for _ in 0..world.number(2..7) {
        let mut life = Life::begin(&run, adjust);
        if life.finish(start) {
            if world.one_in(5) {
                life.process.disks().for_each(|disk| disk.failure_odds.set(Some(100)));
            }
            for device in devices.clone().into_iter().filter(|_| !world.one_in(4)) {
                life.process
                    .repeat(world.pick(&[4, 64]), async move |process| device.visit(process, 6).await);
            }
            life.run(world.number(..6000), async |_| std::future::pending::<()>().await);
        }
        ledger.borrow_mut().crash();
        life.end(world.one_in(2));
    }
    Life::begin(&run, adjust).finish(async move |process| {
        assert!(start(process).await);
        make_peace(process, &devices, &ledger).await;
    });
    world.tally.take()
}

struct Lenient;

impl Notary for Lenient {
    fn allow(&self, _: &str, _: &Will) -> Result<(), String> {
        Ok(())
    }

    fn record(&self, _: &str, _: &Will, _: Outcome) {}
}

/// As in the product, the gateway comes after the broker.
async fn start(process: &Rc<Process>) -> bool {
    let has_started = process.start().await;
    for core in &process.cores {
        process.world.spawn(core.clone().employ_notary(Rc::new(Lenient)));
    }
    has_started
}

/// What is acknowledged is promised only if it is synced, and for as long as it is kept.
fn adjust(settings: &mut Settings) {
    let mut tunables = Tunables::clone(&settings.tuning.get());
    (tunables.auto_create_topics, tunables.default_topic_queues) = (true, 2);
    tunables.expiry.age = Duration::from_secs(1 << 24);
    (settings.tuning, settings.flush, settings.memory_budget_bytes) = (tunables.into(), Flush::Sync, 4 << 20);
    settings.flush_timeout = Duration::from_secs(3600);
}

async fn make_peace(process: &Rc<Process>, devices: &[Rc<Device>], ledger: &RefCell<Ledger>) {
    process.winding_down.set(true);
    for round in 1.. {
        // Ever longer, since one read of a cold backlog may outlast a short visit.
        join_all(devices.iter().map(|device| device.visit(process, 20 * round))).await;
        let debt = devices.iter().find_map(|device| device.unfinished()).or(ledger.borrow().debt());
        let Some(debt) = debt else { break };
        assert!(round < ROUNDS_MAX, "lost: {debt}");
    }
    let page = process.core().mqtt_retained("", usize::MAX).await;
    ledger.borrow().check_retained(page.messages.iter().map(|retained| &retained.letter));

    for device in devices {
        process.core().mqtt_remove_session(&device.client).await.expect("a healthy disk");
    }
    process.world.sleep(Duration::from_secs(1)).await;
    assert!(
        process.cores.iter().all(|core| core.holds_no_mqtt_session()),
        "ended sessions have left something"
    );
}

#[test]
fn mqtt_sessions_keep_their_promises_through_crashes() {
    let events = [
        "MQTT messages sent again",
        "QoS 2 messages published again",
        "QoS 2 messages that the device knew",
        "brokers ended by a failure",
        "power losses",
        "retained messages delivered",
        "sessions resumed",
        "sessions taken over",
        "shared messages delivered",
        "wills delivered",
    ];
    SIMULATION.check(0..12, &events);
}

#[test]
fn mqtt_seeds_replay_exactly() {
    assert_eq!(simulate(0, false), simulate(0, false));
}

#[test]
fn mqtt_sending_a_packet_id_before_it_is_logged_is_caught() {
    hunt(&SIMULATION, 1000, Bug::SendUnloggedId);
}

#[test]
fn mqtt_storing_a_message_without_its_receipt_is_caught() {
    hunt(&SIMULATION, 1000, Bug::SkipReceipt);
}

#[test]
fn mqtt_a_start_that_forgets_the_filters_is_caught() {
    hunt(&SIMULATION, 1000, Bug::DispatchBeforeFilters);
}
