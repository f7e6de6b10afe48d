//! The masters of one cluster, for commands that ask each of them.

use anyhow::{Context, Result, bail, ensure};
use rmq_client::{Connection, Request};
use rmq_wire::body::ClusterInfo;
use serde::de::DeserializeOwned;

use super::cluster::Cluster;
use super::terminal::print_line;

pub struct Masters<'a> {
    cluster: &'a mut Cluster,
    /// Each one's name, and its address while it has a master.
    groups: Vec<(String, Option<String>)>,
}

impl<'a> Masters<'a> {
    pub fn find(cluster: &'a mut Cluster, wanted: Option<&str>) -> Result<Self> {
        let info = cluster.ask(Connection::cluster_info)?;
        let name = choose_cluster(&info, wanted)?;
        let brokers = info.broker_addr_table.values().filter(|broker| broker.cluster == name);
        let groups =
            brokers.map(|it| (it.broker_name.clone(), it.master_address().map(String::from))).collect();
        Ok(Self { cluster, groups })
    }

    /// One that fails costs the others nothing, since a revocation must go as far as it can.
    pub fn change(&mut self, request: &Request) -> Result<()> {
        self.each(|name, broker| {
            broker.call_ok(request)?;
            print_line(&format!("done on {name}"))
        })
    }

    /// For a request whose answer is a list.
    pub fn list<T: DeserializeOwned>(
        &mut self,
        code: i32,
        show: impl Fn(&str, T) -> Result<()>,
    ) -> Result<()> {
        self.each(|name, broker| {
            broker.call_json::<Vec<T>>(&Request::new(code))?.into_iter().try_for_each(|it| show(name, it))
        })
    }

    fn each(&mut self, ask: impl Fn(&str, &mut Connection) -> Result<()>) -> Result<()> {
        let mut failures = Vec::new();
        for (name, address) in &self.groups {
            let address = address.as_ref().context("it has no master; repeat this when it has one");
            match address.and_then(|address| ask(name, self.cluster.broker(address)?)) {
                Err(error) if error.is::<super::OutputClosed>() => return Err(error),
                outcome => failures.extend(outcome.err().map(|error| format!("{name}: {error:#}"))),
            }
        }
        ensure!(failures.is_empty(), failures.join("\n"));
        Ok(())
    }
}

pub fn choose_cluster<'a>(info: &'a ClusterInfo, wanted: Option<&'a str>) -> Result<&'a str> {
    let known: Vec<_> = info.cluster_addr_table.keys().map(String::as_str).collect();
    Ok(match (wanted, &known[..]) {
        (_, []) => bail!("the name server knows no broker; start one with `rmq-shard -n HOST:PORT`"),
        (Some(name), _) if known.contains(&name) => name,
        (None, [only]) => only,
        _ => bail!("choose a cluster with --cluster; the name server knows {}", known.join(", ")),
    })
}
