//! `mosquitto_pub` and `mosquitto_sub`, as a user would run them.

use std::process::Command;

use crate::mosquitto::Mosquitto;
use crate::server::{Server, await_output, broker};
use crate::support::process::{Process, run};
use crate::support::security::certificates;

#[test]
fn they_work_with_ours() {
    use_the_tools(&broker().started());
}

#[test]
fn they_work_with_mosquitto() {
    use_the_tools(&Mosquitto::started());
}

fn use_the_tools(server: &impl Server) {
    for (version, uses_tls) in [("mqttv311", false), ("mqttv5", true)] {
        let tool = |name: &str, arguments: &str| {
            let mut command = Command::new(format!("mosquitto_{name}"));
            let port = server.ports()[usize::from(uses_tls)].to_string();
            command.args(["-h", "127.0.0.1", "-p", &port, "-V", version]);
            if uses_tls {
                command.arg("--cafile").arg(certificates().join("ca.pem"));
            }
            // They would read the user's own options from there.
            command.env("XDG_CONFIG_HOME", server.home()).args(arguments.replace('@', version).split(' '));
            command
        };
        let printed = |name, arguments: &str| {
            let finished = run(&mut tool(name, arguments));
            assert!(finished.status.success() && finished.stderr.is_empty(), "{arguments}: {finished:?}");
            finished.stdout.replace(version, "@")
        };
        let keeper = "-c -i keeper-@ -q 2 -t @/+/b -F %t,%q,%p";
        printed("sub", &format!("{keeper} -E"));
        printed("pub", "-t @/a/b -q 1 -m one");
        printed("pub", "-t @/a/c -q 1 -m kept -r");
        printed("pub", "-t @/c/b -q 2 -m two");
        assert_eq!(printed("sub", &format!("{keeper} -C 2")), "@/a/b,1,one\n@/c/b,2,two\n");

        // The retained message shows that each has subscribed.
        let mut watcher = Process::spawn(&mut tool("sub", "-t @/a/# -F %r,%p -C 2"));
        let mut doomed =
            Process::spawn(&mut tool("sub", "-t @/a/c --will-topic @/a/will --will-payload gone"));
        await_output(&mut watcher, "kept");
        await_output(&mut doomed, "kept");
        drop(doomed);
        assert_eq!(watcher.wait().stdout, "1,kept\n0,gone\n");
    }
}
