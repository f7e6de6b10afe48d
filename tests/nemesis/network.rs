//! Hosts in network namespaces, joined by a bridge in another. Nothing leads to the machine's own network.
//!
//! The namespaces have no names. Each lasts as long as a process is in it, and those end with the test.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::support::process::run;

const REMEDY: &str = "this test needs iproute2, util-linux, and either root or unprivileged user namespaces: \
                      run it as root, or set the sysctls user.max_user_namespaces=1000 and, on Ubuntu, \
                      kernel.apparmor_restrict_unprivileged_userns=0";

/// No host has it, so what is sent there vanishes with no error, as on a broken link.
const NOWHERE: &str = "02:00:00:00:ff:ff";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Host(pub usize);

impl Host {
    pub fn ip(self) -> String {
        format!("10.7.0.{}", 10 + self.0)
    }

    fn mac(self) -> String {
        format!("02:00:00:00:00:{:02x}", self.0)
    }
}

pub struct Network {
    hosts: Vec<Namespace>,
    _switch: Namespace,
    cuts: BTreeSet<(Host, Host)>,
}

impl Network {
    pub fn new(host_count: usize) -> Self {
        let switch = Namespace::hold(Command::new("unshare").arg(if is_root() { "-n" } else { "-rn" }));
        switch.ip("link add name switch type bridge");
        switch.ip("link set dev switch up");
        let plug_in = |host: Host| {
            let namespace = Namespace::hold(switch.command("unshare").arg("-n"));
            let (port, mac, pid) = (format!("port{}", host.0), host.mac(), namespace.holder.id());
            switch.ip(&format!("link add name {port} type veth peer name eth0 address {mac} netns {pid}"));
            switch.ip(&format!("link set dev {port} master switch up"));
            namespace.ip(&format!("address add {}/24 dev eth0", host.ip()));
            namespace.ip("link set dev eth0 up");
            namespace.ip("link set dev lo up");
            namespace
        };
        Self {
            hosts: (0..host_count).map(Host).map(plug_in).collect(),
            _switch: switch,
            cuts: BTreeSet::new(),
        }
    }

    /// The same command on `host`. Its process is killed when the calling thread ends, even while it is stopped.
    pub fn on(&self, host: Host, inner: &Command) -> Command {
        let mut command = self.hosts[host.0].command("setpriv");
        command.arg("--pdeathsig=KILL").arg(inner.get_program()).args(inner.get_args());
        for (name, value) in inner.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(folder) = inner.get_current_dir() {
            command.current_dir(folder);
        }
        command
    }

    /// Drops the packets in this one direction.
    pub fn cut(&mut self, from: Host, to: Host) {
        self.cuts.insert((from, to));
        self.direct(from, to, NOWHERE);
    }

    pub fn heal(&mut self) {
        for (from, to) in std::mem::take(&mut self.cuts) {
            self.direct(from, to, &to.mac());
        }
    }

    fn direct(&self, from: Host, to: Host, mac: &str) {
        self.hosts[from.0].ip(&format!("neighbour replace {} lladdr {mac} dev eth0 nud permanent", to.ip()));
    }
}

struct Namespace {
    /// It lives until its standard input closes.
    holder: Child,
}

impl Namespace {
    fn hold(unshare: &mut Command) -> Self {
        unshare.args(["sh", "-c", "echo made && exec cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut holder = unshare.spawn().expect(REMEDY);
        let mut line = String::new();
        BufReader::new(holder.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let namespace = Self { holder };
        assert_eq!(line, "made\n", "{REMEDY}");
        namespace
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let user = if is_root() { &[][..] } else { &["--user", "--preserve-credentials"] };
        let mut command = Command::new("nsenter");
        command.arg("--net").args(user).arg(format!("--target={}", self.holder.id())).arg(program);
        command
    }

    fn ip(&self, args: &str) {
        let done = run(self.command("ip").args(args.split(' ')));
        assert!(done.status.success(), "ip {args}: {}{REMEDY}", done.stderr);
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
