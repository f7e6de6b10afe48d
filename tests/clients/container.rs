//! The container, and the calls that `mqadmin addBroker` and `removeBroker` make.

use crate::java::V5;
use crate::support::container::Container;
use crate::support::name_server::NameServer;
use crate::support::ports::Ports;

#[test]
fn the_admin_library_adds_and_removes_brokers() {
    let (names, ports) = (NameServer::new().started(), [(); 2].map(|()| Ports::reserve()));
    let mut container =
        Container::new().set("namesrvAddr", names.address()).set("brokerConfigFolder", "brokers");
    container.write_broker("broker-a", &ports[0], "");
    container.write_broker("broker-b", &ports[1], "");
    container.start();
    V5.play("brokers_are_added_and_removed", names.address(), container.address());
}
