//! Finds a topic's queues through a name server, and connects to their brokers.

use std::collections::hash_map::{Entry, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rmq_client::{Access, Connection, parse_addresses};
use rmq_wire::body::{PERM_WRITE, TopicRouteData};

use super::status::Status;

const DEFAULT_NAME_SERVER: &str = "127.0.0.1:9876";
/// Longer than a broker's own wait for a sync, so that its verdict arrives first.
pub const TIMEOUT: Duration = Duration::from_secs(10);
const QUEUES_PER_BROKER_MAX: u32 = 1 << 16;

pub struct Cluster {
    name_server_address: String,
    name_server: Connection,
    pub access: Access,
    brokers: HashMap<String, Connection>,
}

#[derive(Clone, Debug)]
pub struct Queue {
    pub broker_name: String,
    pub address: String,
    pub id: u32,
}

impl Cluster {
    /// Uses the first name server in the list that accepts a connection.
    pub fn connect(list: &str, access: Access) -> Result<Self> {
        let mut addresses = parse_addresses(list).context("bad name server address in -n or NAMESRV_ADDR")?;
        if addresses.is_empty() {
            addresses.push(DEFAULT_NAME_SERVER.to_owned());
        }
        let mut causes = Vec::new();
        for address in addresses {
            match Connection::connect_with(&address, TIMEOUT, &access) {
                Ok(name_server) => {
                    return Ok(Self {
                        name_server_address: address,
                        name_server,
                        access,
                        brokers: HashMap::new(),
                    });
                }
                Err(cause) => causes.push(cause.to_string()),
            }
        }
        let remedy = "Start a broker with `rmq-shard`, or give a name server with -n HOST:PORT";
        Err(Status::Unreachable.because(format!("{}. {remedy}", causes.join("; "))))
    }

    pub fn ask<T>(&mut self, call: impl FnOnce(&mut Connection) -> rmq_client::Result<T>) -> Result<T> {
        if self.name_server.is_closed() {
            self.name_server = Connection::connect_with(&self.name_server_address, TIMEOUT, &self.access)?;
        }
        call(&mut self.name_server).with_context(|| {
            format!(
                "asking {} failed (-n takes a name server's port, not a broker's; one that enforces TLS needs --tls)",
                self.name_server_address
            )
        })
    }

    pub fn route(&mut self, topic: &str) -> Result<Option<TopicRouteData>> {
        self.ask(|name_server| name_server.route(topic))
    }

    /// Connects again if the broker closed a connection that sat idle.
    pub fn broker(&mut self, address: &str) -> Result<&mut Connection> {
        Ok(match self.brokers.entry(address.to_owned()) {
            Entry::Occupied(known) if !known.get().is_closed() => known.into_mut(),
            entry => entry.insert_entry(connect_to_broker(address, &self.access)?).into_mut(),
        })
    }
}

pub fn connect_to_broker(address: &str, access: &Access) -> Result<Connection> {
    Connection::connect_with(address, TIMEOUT, access).context(
        "the broker is not at the address that it advertises; check that it runs, and its brokerIP1 and advertisedPort",
    )
}

/// The queues on masters that allow `permission`, which is `PERM_READ` or `PERM_WRITE`.
pub fn queues(route: &TopicRouteData, permission: u32) -> Result<Vec<Queue>> {
    let mut queues = Vec::new();
    for data in route.queue_datas.iter().filter(|data| data.perm & permission != 0) {
        let Some(address) = route.master_address(&data.broker_name) else {
            tracing::warn!("the broker {:?} has no master, so its queues are left out", data.broker_name);
            continue;
        };
        let count = if permission == PERM_WRITE { data.write_queue_nums } else { data.read_queue_nums };
        ensure!(
            count <= QUEUES_PER_BROKER_MAX,
            "the route has {count} queues; {QUEUES_PER_BROKER_MAX} is the limit"
        );
        queues.extend((0..count).map(|id| Queue {
            broker_name: data.broker_name.clone(),
            address: address.into(),
            id,
        }));
    }
    let verb = if permission == PERM_WRITE { "written" } else { "read" };
    ensure!(
        !queues.is_empty(),
        "no queue of the topic may be {verb}; check the topic's perm and brokerPermission"
    );
    queues.sort_by(|a, b| (&a.broker_name, a.id).cmp(&(&b.broker_name, b.id)));
    Ok(queues)
}
