//! The masters of one cluster, for commands that ask each of them.

use anyhow::{Result, bail};
use rmq_client::{Connection, Request};
use rmq_wire::body::ClusterInfo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::output::{Output, plain};
use super::status::Status;
use super::terminal::print_line;

pub struct Masters {
    pub cluster: Cluster,
    pub info: ClusterInfo,
    pub cluster_name: String,
    pub output: Output,
    /// Each one's name, and its address while it has a master.
    groups: Vec<(String, Option<String>)>,
    failures: Vec<anyhow::Error>,
}

impl Masters {
    pub fn find(mut cluster: Cluster, wanted: Option<&str>, output: Output) -> Result<Self> {
        let info = cluster.ask(Connection::cluster_info)?;
        let cluster_name = choose_cluster(&info, wanted)?.to_owned();
        let brokers = info.broker_addr_table.values().filter(|broker| broker.cluster == cluster_name);
        let groups =
            brokers.map(|it| (it.broker_name.clone(), it.master_address().map(String::from))).collect();
        Ok(Self { cluster, info, cluster_name, output, groups, failures: Vec::new() })
    }

    /// Leaves the others out from now on.
    pub fn only(&mut self, broker: Option<&str>) -> Result<()> {
        let Some(broker) = broker else { return Ok(()) };
        self.groups.retain(|(name, _)| name == broker);
        if self.groups.is_empty() {
            bail!(
                Status::NotFound
                    .because(format!("there is no broker {broker}; see `rmq-shard cluster status`"))
            );
        }
        Ok(())
    }

    /// Passes over those that have no master.
    pub fn skip_leaderless(&mut self) -> Result<()> {
        self.groups.retain(|(_, address)| address.is_some());
        if self.groups.is_empty() {
            let message = format!("the cluster {} has no master; start one", self.cluster_name);
            return Err(Status::Unreachable.because(message));
        }
        Ok(())
    }

    /// One that fails costs the others nothing, since a revocation must go as far as it can.
    pub fn change(&mut self, request: &Request) -> Result<()> {
        let done = self.each(|name, broker| {
            broker.call_ok(request)?;
            Ok([json!({ "broker": name, "result": "done" })])
        });
        self.output.lines(done, |row| format!("done on {}", plain(&row["broker"])))?;
        self.all_answered()
    }

    /// For a request whose answer is a list.
    pub fn list<T: DeserializeOwned + Serialize>(
        &mut self,
        code: i32,
        show: impl Fn(&str, T) -> Result<()>,
    ) -> Result<()> {
        let found = self.each(|name, broker| {
            let items = broker.call_json::<Vec<T>>(&Request::new(code))?;
            Ok(Vec::from_iter(items.into_iter().map(|item| (name.to_owned(), item))))
        });
        if self.output.json {
            self.output.table(found.iter().map(|(name, item)| on_broker(name, item)).collect(), &[])?;
        } else {
            found.into_iter().try_for_each(|(name, item)| show(&name, item))?;
        }
        self.all_answered()
    }

    /// Joins the answers. A master that fails is asked no more, and is named by [`Self::all_answered`].
    pub fn each<I: IntoIterator>(
        &mut self,
        mut ask: impl FnMut(&str, &mut Connection) -> Result<I>,
    ) -> Vec<I::Item> {
        let mut answers = Vec::new();
        self.groups.retain(|(name, address)| {
            let leaderless = || Status::Unreachable.because("it has no master; repeat this when it has one");
            let answer =
                address.as_ref().ok_or_else(leaderless).and_then(|it| ask(name, self.cluster.broker(it)?));
            let answer = answer.map(|answer| answers.extend(answer));
            answer.map_err(|error| self.failures.push(error.context(name.clone()))).is_ok()
        });
        answers
    }

    /// Call it after showing what the others said, and before concluding that something is absent.
    pub fn all_answered(&self) -> Result<()> {
        let Some(first) = self.failures.first() else { return Ok(()) };
        let lines = Vec::from_iter(self.failures.iter().map(|error| format!("{error:#}")));
        Err(Status::of(first).because(lines.join("\n")))
    }

    /// Fails with `absent` if nothing was found, or with the reason why it may have been missed.
    pub fn require(&self, is_found: bool, absent: impl FnOnce() -> anyhow::Error) -> Result<()> {
        if is_found { Ok(()) } else { self.all_answered().and(Err(absent())) }
    }

    /// A remark for people, which `--json` leaves out.
    pub fn remark(&self, text: &str) -> Result<()> {
        if self.output.json { Ok(()) } else { print_line(text) }
    }
}

/// An object, with the name of the broker that has it.
pub fn on_broker(name: &str, object: &impl Serialize) -> Value {
    let mut row = json!(object);
    row["broker"] = name.into();
    row
}

pub fn choose_cluster<'a>(info: &'a ClusterInfo, wanted: Option<&'a str>) -> Result<&'a str> {
    let known: Vec<_> = info.cluster_addr_table.keys().map(String::as_str).collect();
    Ok(match (wanted, &known[..]) {
        (_, []) => bail!(no_broker()),
        (Some(name), _) if known.contains(&name) => name,
        (None, [only]) => only,
        _ => bail!("choose a cluster with --cluster; the name server knows {}", known.join(", ")),
    })
}

pub fn no_broker() -> anyhow::Error {
    Status::Unreachable.because("the name server knows no broker; start one with `rmq-shard -n HOST:PORT`")
}
