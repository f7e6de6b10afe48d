//! MQTT beside mosquitto: messages a second end to end, and the memory of idle connections.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;

use super::BODY_BYTES;
use crate::harness::broker::{Broker, Recipe};
use crate::harness::mosquitto::Mosquitto;
use crate::harness::process::{free_port, loopback};
use crate::harness::rig::Rig;
use crate::harness::rounds::measure_in_turns;
use crate::harness::terms::Terms;
use crate::harness::workload::TOPIC;
use crate::load::admin::Admin;
use crate::load::mqtt::{self, Crowd, PairsPlan, Site};
use crate::machine;
use crate::report::verdict::{Goal, Verdict};
use crate::report::{Findings, Table, figure};

const SIDES: [(&str, &str); 2] = [("ours-sync", "rmq-shard SYNC_FLUSH"), ("mosquitto", "mosquitto")];
const ROUNDS: usize = 3;
/// mosquitto's Receive Maximum is 20 by default, and both servers get the same load.
const PLAN: PairsPlan = PairsPlan { pairs: 64, body_bytes: BODY_BYTES, in_flight: 20, seconds: 4.0 };
const IDLE_CONNECTIONS: f64 = 10_000.0;
const IDLE_KIB_MAX: f64 = 20.0;
const SETTLE: Duration = Duration::from_secs(2);

/// Runs `work` on a fresh server: mosquitto if it is given, or else ours after `prepare`.
fn on_fresh<T>(
    rig: &Rig,
    mosquitto: Option<&Mosquitto>,
    prepare: fn(&mut Broker) -> Result<()>,
    work: impl FnOnce(&Site) -> Result<T>,
) -> Result<T> {
    if let Some(mosquitto) = mosquitto {
        let running = mosquitto.launch(rig)?;
        return work(&Site { address: running.address, first_level: TOPIC, pid: running.server.pid() });
    }
    let address = loopback(free_port()?);
    let settings =
        ["enableMqtt=true", &format!("mqttPort={}", address.port()), "mqttTlsPort=0", "mqttWsPort=0"];
    Broker::on_fresh(rig, &Recipe::ours(rig, &settings.map(String::from))?, |broker| {
        Admin::of(&broker.target)?.ensure_topics(&broker.target)?;
        broker.server.await_listener(address)?;
        prepare(broker)?;
        work(&Site { address, first_level: TOPIC, pid: broker.server.pid() })
    })
}

/// In the order of [`SIDES`].
fn servers(mosquitto: Option<&Mosquitto>) -> Vec<Option<&Mosquitto>> {
    std::iter::once(None).chain(mosquitto.map(Some)).collect()
}

pub fn measure_rate(terms: &Terms, mosquitto: Option<&Mosquitto>) -> Result<Findings> {
    let (servers, plan) = (servers(mosquitto), PairsPlan { seconds: PLAN.seconds * terms.scale, ..PLAN });
    let workload = ("mqtt", "MQTT QoS 1, 64 pairs");
    let measurements = measure_in_turns(workload, &SIDES[..servers.len()], terms.runs_or(ROUNDS), |side| {
        on_fresh(&terms.rig, servers[side], Broker::fill_caches, |site| {
            mqtt::pairs(site, &plan, SIDES[side].1)
        })
    })?;
    let rates = [0, 1].map(|side| measurements.get(side)?.sound_rate());
    let label = ("mqtt-per-second", "MQTT QoS 1 messages a second end to end, against mosquitto");
    Ok(Findings {
        verdicts: vec![Verdict::new(label, rates, Goal::AtLeastTimes(2.0), figure::number)],
        measurements,
        details: json!(plan),
        ..Findings::default()
    })
}

/// Resident memory.
#[derive(Serialize)]
struct Idle {
    server: &'static str,
    connections: usize,
    before_mib: f64,
    subscribed_mib: f64,
    served_mib: f64,
}

impl Idle {
    fn measure(server: &'static str, site: &Site, connections: usize) -> Result<Self> {
        let resident_mib = || {
            std::thread::sleep(SETTLE);
            machine::process_mib(site.pid, "VmRSS")
        };
        let before_mib = resident_mib()?;
        let mut crowd = Crowd::gather(site, connections)?;
        let subscribed_mib = resident_mib()?;
        crowd.call_the_roll()?;
        Ok(Self { server, connections, before_mib, subscribed_mib, served_mib: resident_mib()? })
    }

    fn kib_each(&self) -> f64 {
        (self.subscribed_mib.max(self.served_mib) - self.before_mib) * 1024.0 / self.connections as f64
    }

    fn row(&self) -> Vec<String> {
        let sizes = [self.before_mib, self.subscribed_mib, self.served_mib].map(figure::mebibytes);
        let first = [self.server.into(), figure::count(self.connections as u64)];
        first.into_iter().chain(sizes).chain([figure::kibibytes(self.kib_each())]).collect()
    }
}

pub fn measure_idle(terms: &Terms, mosquitto: Option<&Mosquitto>) -> Result<Findings> {
    let connections = (IDLE_CONNECTIONS * terms.scale) as usize;
    let measure = |(server, (_, title))| {
        on_fresh(&terms.rig, server, |_| Ok(()), |site| Idle::measure(title, site, connections))
            .context(title)
    };
    let idle: Vec<Idle> = servers(mosquitto).into_iter().zip(SIDES).map(measure).collect::<Result<_>>()?;
    let label = ("idle-kib", "Memory of each of 10,000 idle MQTT connections, against the limit");
    let figures = [Some(idle[0].kib_each()), Some(IDLE_KIB_MAX)];
    Ok(Findings {
        verdicts: vec![Verdict::new(label, figures, Goal::AtMostTimes(1.0), figure::kibibytes)],
        table: Some(Table {
            title: "Idle MQTT connections".into(),
            note: "Resident memory, which leaves out the kernel's sockets. The last column takes the larger growth."
                .into(),
            columns: vec!["Server", "Connections", "Before", "Subscribed", "After a message each", "Each"],
            text_columns: 1,
            rows: idle.iter().map(Idle::row).collect(),
        }),
        details: json!(idle),
        ..Findings::default()
    })
}
