//! `doctor`, on machines with one fault or another.

use std::fs;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::Value;

use crate::lifecycle::fail_io_uring_setup;
use crate::support::broker::Broker;
use crate::support::process::{rmq_shard, run};

fn doctor(broker: &Broker) -> Command {
    let mut command = rmq_shard();
    command.arg("doctor").args(broker.command().get_args());
    command
}

/// Each finding as `verdict check: found; remedy`.
#[track_caller]
fn assert_finds(command: &mut Command, status: i32, expected: &[(&str, &str)]) {
    let finished = run(command.arg("--json"));
    let findings: Vec<Value> = serde_json::from_str(&finished.stdout).unwrap();
    let lines = Vec::from_iter(findings.iter().map(|finding| {
        let [verdict, check, found, remedy] =
            ["verdict", "check", "found", "remedy"].map(|it| finding[it].as_str().unwrap_or_default());
        assert_eq!(remedy.is_empty(), ["ok", "skip"].contains(&verdict), "{finding}");
        format!("{verdict} {check}: {found}; {remedy}")
    }));
    for (start, part) in expected {
        assert!(
            lines.iter().any(|line| line.starts_with(start) && line.contains(part)),
            "no {start}{part} in {lines:#?}"
        );
    }
    assert_eq!(finished.status.code(), Some(status), "{lines:#?}");
}

#[test]
fn a_sound_machine_passes_and_is_left_as_it_was() {
    let mut broker = Broker::new(2);
    let port = broker.address().to_string();
    let passed =
        [("ok config", "2 cores"), ("ok io_uring", "Linux"), ("", "synced writes"), ("ok ports", &port)];
    assert_finds(&mut doctor(&broker), 0, &passed);
    assert_eq!(fs::read_dir(broker.folder()).unwrap().count(), 0);
    broker.start();
    assert_finds(&mut doctor(&broker), 0, &[("skip ports", &format!("process {}", broker.pid()))]);
}

#[test]
fn every_fault_is_named_at_once_with_its_remedy() {
    let broker = Broker::new(1).set("flushDiskTyp", "SYNC_FLUSH").set("storePathCommitLog", "/dev/null/log");
    let _taken = [broker.address(), broker.http_address()].map(|address| TcpListener::bind(address).unwrap());
    fs::create_dir(broker.store()).unwrap();
    fs::write(broker.store().join("checkpoint"), "").unwrap();
    let mut command = doctor(&broker);
    let confine = || {
        setrlimit(Resource::Memlock, Rlimit { current: Some(16_384), maximum: Some(16_384) })?;
        setrlimit(Resource::Nofile, Rlimit { current: Some(1024), maximum: Some(1024) })?;
        fail_io_uring_setup(libc::EPERM)
    };
    // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(confine) };
    assert!(
        run(&mut command)
            .stdout
            .contains("FAIL  memlock      16 KiB may be locked\n                   Remedy: ")
    );
    let faults = [
        ("warn config", "nearest: flushDiskType"),
        ("fail io_uring", "seccomp"),
        ("fail memlock", "ulimit -l 8192"),
        ("warn open files", "LimitNOFILE"),
        ("fail file system", "rmq-shard import"),
        ("fail file system", "cannot write in /dev/null"),
        ("fail ports", "change listenPort"),
        ("warn ports", "change metricsPromExporterPort"),
    ];
    assert_finds(&mut command, 6, &faults);

    let bad = Broker::new(1).set("listenPort", "none");
    assert_finds(
        &mut doctor(&bad),
        6,
        &[("fail config", "listenPort"), ("ok io_uring", ""), ("skip ports", "")],
    );
    let in_memory =
        Broker::new(1).set("storePathRootDir", "/dev/shm/store").set("mappedFileSizeCommitLog", "1M");
    assert_finds(&mut doctor(&in_memory), 0, &[("warn file system", "tmpfs")]);
    assert_finds(doctor(&in_memory).arg("--strict"), 6, &[]);
}
