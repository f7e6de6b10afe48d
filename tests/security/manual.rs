//! The example in docs/security.md.

use std::path::Path;
use std::process::Command;

use rmq_client::{Access, Pull};
use rmq_guard::access::Credentials;

use crate::stage::{assert_denied, send};
use crate::support::broker::Broker;
use crate::support::process::run;
use crate::support::security::{connect, tls};

const SECRETS: [&str; 5] =
    ["ADMIN_PASSWORD", "NODE_SECRET", "SHOP_PASSWORD", "INVOICER_PASSWORD", "PROMETHEUS_PASSWORD"];

fn shell(broker: &Broker, script: &str) {
    let binaries = Path::new(env!("CARGO_BIN_EXE_rmq-shard")).parent().unwrap().display();
    let mut command = Command::new("sh");
    command.args(["-euc", script]).current_dir(broker.folder()).envs(SECRETS.map(|name| (name, name)));
    command.env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap()));
    let finished = run(command.env("NAMESRV_ADDR", broker.name_server_address().to_string()));
    assert!(finished.status.success(), "{finished:?}");
}

#[test]
fn the_least_privilege_example_runs() {
    let blocks = include_str!("../../docs/security.md").split("```sh\n").skip(1);
    let blocks = Vec::from_iter(blocks.map(|rest| rest.split_once("```").unwrap().0));
    let broker = Broker::new(1);
    shell(&broker, blocks[0].strip_suffix("rmq-shard -c secured.conf &\n").unwrap());
    let broker = broker.arg("-c").arg("secured.conf").arg("--listen").arg("127.0.0.1").started();
    shell(&broker, blocks[1]);

    let [mut shop, mut invoicer] = ["shop", "invoicer"].map(|name| {
        let credentials = Some(Credentials::new(name, &format!("{}_PASSWORD", name.to_uppercase())));
        connect(
            broker.address(),
            &Access { tls: tls(&broker.folder().join("certs/ca.pem"), None), credentials },
        )
    });
    let pull = Pull::new("billing-eu", "orders", 0, 0);
    send(&mut shop, "orders", "one").unwrap();
    assert_eq!(invoicer.pull(&pull).unwrap().next_offset, 1);
    assert_denied(send(&mut invoicer, "orders", "two"), "Pub");
    assert_denied(shop.pull(&pull), "Sub");
    assert!(!broker.log().contains("WARN"), "{}", broker.log());
}
