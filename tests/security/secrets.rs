//! No reply, log or record has a password, and only the broker's user can open the files that do.

use std::os::unix::fs::PermissionsExt;

use rmq_client::Request;
use rmq_wire::code::request::AUTH_CREATE_USER;

use crate::stage::*;
use crate::support::container::Container;
use crate::support::controller::Controllers;
use crate::support::files::{any_file_holds, files_under};
use crate::support::name_server::NameServer;
use crate::support::process::run;
use crate::support::security::{self, SECRET, connect};

#[test]
fn no_password_is_shown_or_left_open() {
    let mut broker = furnished(secured());
    let broken = format!(r#"{{"username":"x","password":["{SECRET}"]}}"#);
    let mut shown =
        broker.connect().call_ok(&Request::new(AUTH_CREATE_USER).body(broken)).unwrap_err().to_string();
    let (names, controllers, mut container) = (
        NameServer::new().started(),
        Controllers::started(1),
        Container::new().set("brokerConfigFolder", "."),
    );
    container.start();
    for address in [
        broker.address(),
        broker.name_server_address(),
        names.address(),
        controllers.addresses[0],
        container.address(),
    ] {
        let mut operator = connect(address, &security::operator());
        for code in (0..4000).filter(|code| ![3003, 3008].contains(code)) {
            let request = Request::new(code).field("username", TENANT).field("subject", "User:tenant");
            let reply = operator.call(&request).unwrap();
            shown += &format!("{:?}{}", reply.remark, String::from_utf8_lossy(&reply.body));
        }
    }
    assert!(shown.contains(r#""username":"tenant""#));
    shown += &(operate(&broker, "audit") + &run(broker.command().arg("-p")).stdout + &broker.log());
    shown += &(names.log() + &controllers.log(0) + &container.log());
    assert!(!shown.contains(SECRET));

    broker.terminate();
    let is_private = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o077 == 0;
    let holders =
        Vec::from_iter(files_under(&broker.store()).into_iter().filter(|it| any_file_holds(it, SECRET)));
    assert!(!holders.is_empty());
    for path in holders {
        assert!(
            path.ancestors().take_while(|it| *it != broker.folder()).any(is_private),
            "{}",
            path.display()
        );
    }
}
