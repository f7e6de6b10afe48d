//! What conf/package ships: the .deb, its unit, and the container's seccomp profile.

mod seccomp;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::broker::{Broker, READY_LINE};
use crate::support::process::{Process, rmq_shard, run, run_refused};
use crate::support::wait_until;
use seccomp::Filter;

const PACKAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/conf/package");
const BINARY: &str = env!("CARGO_BIN_EXE_rmq-shard");

#[track_caller]
fn output(command: &mut Command) -> String {
    let finished = run(command);
    assert!(finished.status.success(), "{command:?}: {finished:?}");
    finished.stdout
}

/// Starts `program` on a file of the package, sends, restarts it and consumes, all under `filter`.
fn do_the_main_job(program: &Path, conf: &Path, filter: &Filter) {
    let place = Broker::new(2).arg("-c").arg(conf).arg("--listen").arg("127.0.0.1");
    let confined = || {
        let (mut command, filter) = (Command::new(program), filter.clone());
        command.current_dir(place.folder()).env("NAMESRV_ADDR", place.name_server_address().to_string());
        // SAFETY: loading a filter only makes system calls, which is allowed between fork and exec.
        unsafe { command.pre_exec(move || filter.load()) };
        command
    };
    for (job, expected) in [("send orders hello", "sent id="), ("consume orders", "hello\n")] {
        let mut broker =
            Process::spawn(confined().env_remove("NAMESRV_ADDR").args(place.command().get_args()));
        wait_until("the ready line", || {
            assert_eq!(broker.exit_status(), None, "SIGSYS means a call that the filter lacks");
            broker.stderr().contains(READY_LINE)
        });
        assert!(output(confined().args(job.split(' '))).starts_with(expected));
        broker.signal(Signal::TERM);
        let stopped = broker.wait();
        assert!(stopped.status.success() && !stopped.stderr.contains("unknown keys"), "{stopped:?}");
    }
}

/// The calls in one of systemd's groups, and in those that it includes.
fn calls_in(name: &str) -> BTreeSet<String> {
    if !name.starts_with('@') {
        return [name.to_owned()].into();
    }
    let listing = output(Command::new("systemd-analyze").args(["syscall-filter", name]));
    let members = listing.lines().skip(1).map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
    members.flat_map(calls_in).collect()
}

#[test]
fn the_deb_runs_outside_the_checkout_within_its_units_filter() {
    let folder = tempfile::tempdir().unwrap();
    let (root, control) = (folder.path().join("root"), folder.path().join("control"));
    let build = || Command::new(format!("{PACKAGE}/build-deb"));
    assert!(run_refused(build().arg("/bin/true")).contains("is not rmq-shard"));
    let deb = output(build().arg(BINARY).arg(folder.path()).env("DPKG_DEB_COMPRESSOR_TYPE", "none"));
    let unpack = |action, into| output(Command::new("dpkg-deb").args([action, deb.trim()]).arg(into));
    unpack("-x", &root);
    unpack("-e", &control);
    let read = |path: &Path| fs::read_to_string(path).unwrap();
    assert_eq!(read(&control.join("conffiles")), "/etc/rmq-shard/broker.conf\n");
    let fields = read(&control.join("control"));
    assert!(
        fields.contains(concat!("Version: ", env!("CARGO_PKG_VERSION"))) && fields.contains("libc6 (>="),
        "{fields}"
    );
    assert!(read(&root.join("usr/share/bash-completion/completions/rmq-shard")).contains("doctor"));

    // dpkg deletes only what a package owns, and what its scripts delete.
    let (program, conf) = (root.join("usr/bin/rmq-shard"), root.join("etc/rmq-shard/broker.conf"));
    let settings = output(Command::new(&program).arg("-pc").arg(&conf));
    assert!(settings.contains("\nstorePathRootDir=/var/lib/rmq-shard/store\n") && !root.join("var").exists());
    assert!(!settings.contains("Address=0.0.0.0"), "a fresh install is closed to the network:\n{settings}");
    for script in ["postinst", "prerm", "postrm"].map(|name| read(&control.join(name))) {
        assert!(!script.split_whitespace().any(|word| ["rm", "find", "deluser"].contains(&word)), "{script}");
    }

    let unit = read(&root.join("lib/systemd/system/rmq-shard.service"));
    let moved = folder.path().join("rmq-shard.service");
    fs::write(&moved, unit.replace("=/usr/bin/", &format!("={}/usr/bin/", root.display()))).unwrap();
    let verified = run(Command::new("systemd-analyze").arg("verify").arg(&moved));
    assert!(verified.status.success() && !verified.stderr.contains("rmq-shard"), "{verified:?}");
    output(
        Command::new("systemd-analyze").args(["security", "--offline=true", "--threshold=20"]).arg(&moved),
    );

    let mut allowed = BTreeSet::new();
    for group in unit.lines().filter_map(|line| line.strip_prefix("SystemCallFilter=")) {
        match group.strip_prefix('~') {
            Some(denied) => allowed = &allowed - &calls_in(denied),
            None => allowed.extend(calls_in(group)),
        }
    }
    do_the_main_job(&program, &conf, &Filter::allowing(allowed.iter().map(String::as_str)));
}

#[test]
fn the_images_settings_run_within_its_seccomp_profile() {
    let mut profile: Value = serde_json::from_str(include_str!("../../conf/package/seccomp.json")).unwrap();
    let conf = Path::new(PACKAGE).join("docker.conf");
    do_the_main_job(BINARY.as_ref(), &conf, &Filter::of_profile(&profile));

    let doctor = |profile: &Value| {
        let (mut command, filter, place) = (rmq_shard(), Filter::of_profile(profile), Broker::new(1));
        // SAFETY: as above.
        unsafe { command.pre_exec(move || filter.load()) };
        run(command.arg("doctor").args(place.command().get_args()))
    };
    assert!(doctor(&profile).stdout.contains("ok    io_uring"));
    profile["syscalls"].as_array_mut().unwrap().retain(|rule| rule["names"][0] != "io_uring_enter");
    assert_eq!(doctor(&profile).status.code(), None, "the filter did not act");
}
