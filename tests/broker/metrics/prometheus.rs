//! A real Prometheus scrapes a master, its slave and a proxy, and runs every query in `conf/`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use serde_json::Value;

use super::{stir, timer};
use crate::remoting::requests::*;
use crate::remoting::{GROUP, TOPIC, connect};
use crate::support::cluster::Group;
use crate::support::metrics::{Scrape, get, try_get};
use crate::support::ports::Ports;
use crate::support::process::{Process, run};
use crate::support::proxy::Proxy;
use crate::support::{security, wait_for, wait_until};

const CONF: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/conf");

struct Prometheus {
    address: SocketAddr,
    _process: Process,
    _ports: Ports,
}

impl Prometheus {
    /// With the sample's settings, but for its targets and its pace.
    fn start(folder: &std::path::Path, targets: &[SocketAddr]) -> Self {
        let targets = Vec::from_iter(targets.iter().map(SocketAddr::to_string));
        let sample = fs::read_to_string(format!("{CONF}/prometheus/prometheus.yml")).unwrap();
        assert!(sample.contains(r#"["127.0.0.1:5557"]"#));
        let config = sample.replace(r#"["127.0.0.1:5557"]"#, &format!("{targets:?}")).replace("15s", "1s");
        fs::write(folder.join("prometheus.yml"), config).unwrap();
        fs::copy(format!("{CONF}/prometheus/alerts.yml"), folder.join("alerts.yml")).unwrap();
        let ports = Ports::reserve();
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, ports.http()));
        let mut command = Command::new("prometheus");
        command.current_dir(folder).args(["--config.file=prometheus.yml", "--storage.tsdb.path=series"]);
        let mut process = Process::spawn(command.arg(format!("--web.listen-address={address}")));
        wait_until("Prometheus", || {
            assert_eq!(process.exit_status(), None);
            try_get(address, "/-/ready").is_some_and(|(status, _)| status == 200)
        });
        Self { address, _process: process, _ports: ports }
    }

    #[track_caller]
    fn ask(&self, path: &str) -> Value {
        let (status, body) = get(self.address, &format!("/api/v1/{path}"));
        assert_eq!(status, 200, "{body}");
        serde_json::from_str::<Value>(&body).unwrap()["data"].take()
    }

    #[track_caller]
    fn series(&self, query: &str) -> Vec<Value> {
        let encoded = String::from_iter(query.bytes().map(|byte| format!("%{byte:02X}")));
        self.ask(&format!("query?query={encoded}"))["result"].as_array().unwrap().clone()
    }

    /// Each rule's name and expression, as Prometheus has read them.
    fn rules(&self) -> Vec<[String; 2]> {
        let text = |rule: &Value| ["name", "query"].map(|key| rule[key].as_str().unwrap().to_owned());
        self.ask("rules")["groups"][0]["rules"].as_array().unwrap().iter().map(text).collect()
    }

    fn true_rules(&self) -> BTreeSet<String> {
        self.rules()
            .into_iter()
            .filter(|[_, query]| !self.series(query).is_empty())
            .map(|[name, _]| name)
            .collect()
    }
}

/// With every variable at "All".
fn board_queries() -> Vec<String> {
    let board = fs::read_to_string(format!("{CONF}/grafana/rmq-shard.json")).unwrap();
    let board =
        ["$cluster", "$node", "$topic", "$group"].iter().fold(board, |text, it| text.replace(it, ".*"));
    let board: Value = serde_json::from_str(&board.replace("$__rate_interval", "1m")).unwrap();
    let each = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let targets = each(&board["panels"]).into_iter().flat_map(|panel| each(&panel["targets"]));
    let variables =
        each(&board["templating"]["list"]).into_iter().filter(|it| it["type"] == "query").map(|it| {
            let inside =
                it["query"].as_str().unwrap().strip_prefix("label_values(").unwrap().trim_end_matches(')');
            let (selector, label) = inside.rsplit_once(", ").unwrap();
            format!("count by ({label}) ({selector}) unless on ({label}) vector(0)")
        });
    targets.map(|it| it["expr"].as_str().unwrap().to_owned()).chain(variables).collect()
}

/// Its one complaint may be of RocketMQ's names, which are not in base units.
fn check_format(page: &Scrape, folder: &std::path::Path) {
    fs::write(folder.join("page"), &page.0).unwrap();
    let page = File::open(folder.join("page")).unwrap();
    let output = Command::new("promtool").args(["check", "metrics"]).stdin(page).output().unwrap();
    for line in String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).lines() {
        assert!(line.starts_with("rocketmq_") && line.contains(" unit"), "{line}");
    }
}

#[test]
fn every_rule_and_panel_finds_its_series_and_a_lost_member_shows() {
    let checked =
        run(Command::new("promtool").args(["check", "config", &format!("{CONF}/prometheus/prometheus.yml")]));
    assert!(checked.status.success(), "{checked:?}");
    let mut group = Group::fixed("SYNC_MASTER", 1, 2).started();
    let (folder, certificates) = (group[0].folder().to_owned(), security::certificates());
    let proxy = Proxy::new(group.names.address(), 1)
        .set("accessLogPath", folder.join("access.log").display())
        .set("tlsCertPath", certificates.join("node.pem").display())
        .set("tlsKeyPath", certificates.join("node.key").display())
        .started();
    let targets = [group[0].http_address(), group[1].http_address(), proxy.http_address()];
    let prometheus = Prometheus::start(&folder, &targets);

    let mut connection = connect(&group[0]);
    connection.ok(&create_topic(TOPIC, 4));
    connection.ok(&create_group(GROUP));
    wait_until("the slave", || Scrape::of(targets[0]).sum("rmq_shard_followers_in_sync") == 1.0);
    stir(&mut connection);
    connection.ok(&timer(50));
    wait_until("the timer", || connection.offsets(TOPIC, 2).end == 1);

    // Without its last comparison, a rule gives what it watches.
    let rules = prometheus.rules();
    let watched = rules
        .iter()
        .map(|[_, query]| query.rsplit_once(['<', '>']).map_or(query.trim_end_matches("== 0"), |it| it.0));
    let mut queries = Vec::from_iter(watched.map(str::to_owned).chain(board_queries()));
    assert!(rules.len() > 15 && queries.len() > 50, "{queries:#?}");
    let scrapes = "min(count_over_time(rmq_shard_ready[1m])) >= 3 and count(rmq_shard_ready) == 3";
    wait_until("three scrapes of each", || !prometheus.series(scrapes).is_empty());
    let fired = "min(count_over_time(rocketmq_timer_dequeue_total[1m])) >= 2";
    wait_until("two scrapes of the last figure", || !prometheus.series(fired).is_empty());
    queries.retain(|query| prometheus.series(query).is_empty());
    assert_eq!(queries, [""; 0], "these find no series");
    // The others depend on this machine's disk and load.
    let ours = |mut names: BTreeSet<String>| {
        names.retain(|it| !["Disk", "Slow", "Busy", "Failing", "Down"].iter().any(|part| it.contains(part)));
        Vec::from_iter(names)
    };
    assert_eq!(ours(prometheus.true_rules()), ["RmqShardDeadLetters"]);

    let manual = include_str!("../../../docs/metrics.md");
    for page in targets.map(Scrape::of) {
        check_format(&page, &folder);
        for name in page.names() {
            let short = name.trim_start_matches("rocketmq_").trim_start_matches("rmq_shard_");
            let bare =
                ["_milliseconds", "_ms", "_seconds", "_bytes"].iter().find_map(|it| short.strip_suffix(it));
            assert!(
                [Some(short), bare].iter().flatten().any(|it| manual.contains(&format!("`{it}`"))),
                "{name}"
            );
        }
    }
    // A sum over the group counts each message once.
    assert_eq!(prometheus.series("sum(rocketmq_consumer_lag_messages)")[0]["value"][1], "7");

    assert_eq!(targets.map(|it| get(it, "/readyz").0), [200; 3]);
    group[0].kill();
    let reason =
        wait_for("the slave to notice", || Some(get(targets[1], "/readyz")).filter(|it| it.0 == 503)).1;
    assert!(reason.contains("no link to a master"), "{reason}");
    assert_eq!(get(targets[1], "/healthz").0, 200);
    let expected = ["RmqShardDown", "RmqShardNoMaster", "RmqShardNotReady"].map(str::to_owned).into();
    wait_until("the rules to notice", || prometheus.true_rules().is_superset(&expected));
}
