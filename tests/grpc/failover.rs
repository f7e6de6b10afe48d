//! A gRPC client whose broker changes its role under it.

use rmq_client::Connection;

use crate::programs::{build_java, java};
use crate::stage::{QUEUES, furnish};
use crate::support::cluster::Group;
use crate::support::process::Process;
use crate::support::{PATIENCE, wait_until};

#[test]
fn a_java_client_acks_and_commits_after_two_switch_overs() {
    let (class_path, group) = (build_java("5.2.2"), Group::dledger(3, 2).started());
    let first = group.master();
    let (home, endpoint) = (group[first].folder(), group[first].grpc_address().to_string());
    let remoting = || Connection::connect(&group[first].address().to_string(), PATIENCE).unwrap();
    furnish(&mut remoting());
    let mut client =
        Process::spawn(java(&class_path, home).args(["scenarios.Failover", &endpoint]).current_dir(home));
    wait_until("the client to hold its messages", || {
        assert_eq!(client.exit_status(), None);
        client.stdout().contains("holding")
    });
    group.switch_to((first + 1) % 3);
    group.switch_to(first);
    std::fs::write(home.join("killed"), "").unwrap();
    assert!(client.wait().status.success());

    let acked = (0..QUEUES).map(|queue| remoting().query_offset("Simple", "Mixed", queue).unwrap().unwrap());
    assert_eq!(acked.sum::<u64>(), 12);
}
