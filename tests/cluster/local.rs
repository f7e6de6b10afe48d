//! `rmq-shard cluster --local`.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::broker::cores_for;
use crate::support::ports::Ports;
use crate::support::process::{Process, rmq_shard, run, run_refused};
use crate::support::wait_until;

fn cluster(home: &Path, ports: &Ports) -> Command {
    let mut command = rmq_shard();
    command.env("HOME", home).args(["cluster", "--local", "--port", &ports.first().to_string()]);
    command.args(["--cores", &cores_for(1)[0].to_string(), "--set", "preferredLeaderId=n0"]);
    command
}

/// Of every process that was started under this name.
fn process_ids(log: &str, name: &str) -> Vec<i32> {
    let prefix = format!("{name} is process ");
    log.lines().filter_map(|line| line.split_once(&prefix)?.1.parse().ok()).collect()
}

fn assert_all_ended(log: &str) {
    for id in ["n0", "n1", "n2", "namesrv"].iter().flat_map(|name| process_ids(log, name)) {
        assert!(!Path::new(&format!("/proc/{id}")).exists(), "process {id} is left:\n{log}");
    }
}

#[test]
fn one_command_runs_a_group_that_outlives_its_master() {
    let (home, ports) = (tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), Ports::reserve());
    let mut cluster = Process::spawn(&mut cluster(home.path(), &ports));
    wait_until("the ready line", || cluster.stderr().contains("the cluster is ready"));
    let client =
        |args: &[&str]| run(rmq_shard().args(["-n", &format!("127.0.0.1:{}", ports.first())]).args(args));
    let sent = client(&["send", "orders", "hello"]);
    assert!(sent.status.success(), "{sent:?}");

    let status = || client(&["cluster", "status"]);
    wait_until("a healthy cluster", || {
        let status = status();
        status.status.success() && status.stdout.matches("follower  ok").count() == 2
    });

    let master = process_ids(&cluster.stderr(), "n0")[0];
    kill_process(Pid::from_raw(master).unwrap(), Signal::KILL).unwrap();
    wait_until("the message", || client(&["consume", "orders"]).stdout.contains("hello"));
    wait_until("the member to start again", || process_ids(&cluster.stderr(), "n0").len() == 2);
    wait_until("it to serve", || cluster.stderr().matches("rmq-shard is ready").count() == 5);

    cluster.signal(Signal::INT);
    let finished = cluster.wait();
    assert!(finished.status.success(), "{finished:?}");
    assert_all_ended(&finished.stderr);
    assert!(home.path().join("rmq-shard-cluster/n2/catalog").is_dir());
}

#[test]
fn a_member_that_cannot_start_stops_the_rest_and_says_why() {
    let (home, ports) = (tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), Ports::reserve());
    let _taken = TcpListener::bind((Ipv4Addr::LOCALHOST, ports.first() + 3)).unwrap();
    let log = run_refused(&mut cluster(home.path(), &ports));
    assert!(log.contains("is already in use") && log.contains("--port"), "{log}");
    assert_all_ended(&log);
}
