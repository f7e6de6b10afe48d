//! Members of a group, on a real name server.

use rmq_client::{Connection, Request};
use tokio::time::timeout;

use super::group::Members;
use super::*;
use crate::routes::fake::FakeRoutes;

const NEVER: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(30);

fn identity(broker_id: i64, host: &str, term: u64) -> Identity {
    let (address, ha_address) = (format!("{host}.invalid:1"), format!("{host}.invalid:2"));
    Identity { broker_id, address, ha_address, term, ..FakeRoutes::new(6).identity().clone() }
}

fn join(name_servers: &[String], identity: Identity) -> Registration {
    Registration::start(name_servers, NEVER, &(FakeRoutes::of(identity) as _), &watch::channel(()).1)
}

async fn await_members(registration: &Registration, expected: &[(i64, &str)]) {
    let expected = Members::from_iter(expected.iter().map(|(id, host)| (*id, format!("{host}.invalid:1"))));
    let mut members = registration.group().members;
    timeout(PATIENCE, members.wait_for(|it| it.as_ref() == Some(&expected))).await.unwrap().unwrap();
}

async fn await_master(registration: &Registration, host: &str) {
    let (mut address, expected) = (registration.group().master_ha_address, Some(format!("{host}.invalid:2")));
    timeout(PATIENCE, address.wait_for(|it| *it == expected)).await.unwrap().unwrap();
}

#[tokio::test]
async fn an_unopened_slave_finds_each_master_and_stays_out_of_the_routes() {
    let names = [crate::namesrv::start_for_test().await];
    let scout = Registration::scout(&names, identity(1, "slave", 0));
    await_members(&scout, &[]).await;
    for host in ["first", "second"] {
        let master = join(&names, identity(0, host, 0));
        await_master(&scout, host).await;
        await_members(&scout, &[(0, host)]).await;
        master.stop().await;
        await_members(&scout, &[]).await;
    }
}

#[tokio::test]
async fn a_master_of_a_later_term_replaces_one_that_still_runs() {
    let names = [crate::namesrv::start_for_test().await];
    let (stale, slave) = (join(&names, identity(0, "old", 1)), join(&names, identity(3, "slave", 1)));
    await_master(&slave, "old").await;
    let _new = join(&names, identity(0, "new", 2));
    await_master(&slave, "new").await;
    timeout(PATIENCE, stale.group().members.wait_for(Option::is_none)).await.unwrap().unwrap();
    stale.stop().await;
    await_members(&slave, &[(0, "new"), (3, "slave")]).await;
}

#[tokio::test]
async fn a_late_unregistration_from_an_earlier_life_is_mended() {
    let names = [crate::namesrv::start_for_test().await];
    let master = join(&names, identity(0, "master", 1));
    await_members(&master, &[(0, "master")]).await;
    let (address, late): (String, Request) =
        (names[0].clone(), requests::unregister(&identity(1, "master", 0)));
    let unregister = move || Connection::connect(&address, PATIENCE).unwrap().call_ok(&late).unwrap();
    tokio::task::spawn_blocking(unregister).await.unwrap();
    await_master(&join(&names, identity(1, "slave", 1)), "master").await;
}

#[tokio::test]
async fn one_name_server_is_enough_to_know_the_master() {
    let names = [crate::namesrv::start_for_test().await, crate::namesrv::start_for_test().await];
    let (master, slave) =
        (join(&names[1..], identity(0, "master", 0)), join(&names, identity(1, "slave", 0)));
    await_members(&slave, &[(0, "master"), (1, "slave")]).await;
    drop(master);
    await_members(&slave, &[(1, "slave")]).await;
}
