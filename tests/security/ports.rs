//! Each port, against a caller with no key, a wrong key, a wrong signature, another's topic or a bad certificate.

use std::net::SocketAddr;

use rmq_client::{Access, Connection, NewMessage, Request};
use rmq_guard::access::Credentials;
use rmq_wire::code::request::PUT_KV_CONFIG;

use crate::stage::*;
use crate::support::container::Container;
use crate::support::controller::Controllers;
use crate::support::name_server::NameServer;
use crate::support::proxy::Proxy;
use crate::support::security::{self, APPLICATION, OPERATOR, anonymous, connect, signing};
use crate::support::{PATIENCE, wait_until};

fn showing(certificate: &std::path::Path) -> Access {
    Access {
        tls: security::tls(&security::certificates().join("ca.pem"), Some(certificate)),
        credentials: None,
    }
}

/// Only `user` can have `request` done.
#[track_caller]
fn assert_guarded(address: SocketAddr, user: &str, request: &Request) {
    let right = security::user(user);
    for access in [anonymous(), signing("stranger", &security::password(user)), signing(user, "wrong")] {
        assert_denied(connect(address, &access).call_ok(request), "");
    }
    let signed = request.clone().signed(&Credentials::new(user, &security::password(user)));
    for tampered in [signed.clone().body("other"), signed.field("extra", "other")] {
        assert_denied(connect(address, &anonymous()).call_ok(&tampered), "sign");
    }
    // Not even the right key makes up for these.
    let folder = tempfile::tempdir().unwrap();
    let strangers = security::strangers(folder.path()).map(|certificate| showing(&certificate).tls);
    for tls in strangers.into_iter().chain([Default::default()]) {
        let connection =
            Connection::connect_with(&address.to_string(), PATIENCE, &Access { tls, ..right.clone() });
        assert!(connection.and_then(|mut it| it.call_ok(request)).is_err());
    }
    connect(address, &right).call_ok(request).unwrap();
}

fn send_to(topic: &str) -> Request {
    NewMessage::new(topic, 0, b"body").request().field("n", "broker-a")
}

#[test]
fn the_ports_for_messages() {
    let broker = furnished(secured());
    let proxy = Proxy::new(broker.name_server_address(), 1).started();
    for address in [broker.address(), broker.vip_address(), proxy.remoting_address()] {
        assert_guarded(address, TENANT, &send_to(MINE));
        assert_denied(
            connect(address, &security::user(TENANT)).call_ok(&send_to(THEIRS)),
            "Pub \"Topic:theirs\"",
        );
        let mut certified =
            connect(address, &showing(&security::certificates().join("user-application.pem")));
        certified.call_ok(&send_to(THEIRS)).unwrap();
        // Only a node may speak for another.
        let posing = send_to(THEIRS).field("onBehalfOf", APPLICATION).field("onBehalfAt", "127.0.0.1:1");
        assert_denied(connect(address, &security::user(TENANT)).call_ok(&posing), "User:tenant");
    }
    assert_eq!([MINE, THEIRS].map(|topic| broker.connect().max_offset(topic, 0).unwrap()), [3, 3]);
}

#[test]
fn a_proxy_refuses_remoting_while_the_broker_checks_less_than_it_promises() {
    let broker = furnished(secured().set("authorizationEnabled", false));
    let proxy = Proxy::new(broker.name_server_address(), 1).started();
    let error =
        connect(proxy.remoting_address(), &security::user(TENANT)).call_ok(&send_to(THEIRS)).unwrap_err();
    assert!(error.to_string().contains("authorizationEnabled"), "{error}");
    assert_eq!(broker.connect().max_offset(THEIRS, 0).unwrap(), 0);
}

#[test]
fn a_name_servers_port() {
    let (broker, alone) = (furnished(secured()), NameServer::new().started());
    let put = Request::new(PUT_KV_CONFIG).field("namespace", "n").field("key", "k").field("value", "v");
    assert_guarded(alone.address(), OPERATOR, &put);
    // The embedded one changes nothing for anybody.
    assert!(connect(broker.name_server_address(), &security::operator()).call_ok(&put).is_err());
    // Some clients do not sign these.
    assert!(connect(broker.name_server_address(), &anonymous()).route(MINE).unwrap().is_some());
    assert_denied(
        connect(alone.address(), &security::user(TENANT)).delete_route(MINE, "DefaultCluster"),
        "sign",
    );
}

#[test]
fn a_controllers_port() {
    const GET_SYNC_STATE_DATA: i32 = 1006;
    security::turn_on();
    let controllers = Controllers::started(3);
    let request = Request::new(GET_SYNC_STATE_DATA).json(&["broker-a"]);
    assert_guarded(controllers.addresses[controllers.active()], OPERATOR, &request);
}

#[test]
fn a_containers_port() {
    const GET_BROKER_CONFIG: i32 = 26;
    security::turn_on();
    let mut container = Container::new().set("brokerConfigFolder", ".");
    container.start();
    assert_guarded(container.address(), OPERATOR, &Request::new(GET_BROKER_CONFIG));
}

#[test]
fn the_http_port() {
    let broker = furnished(secured());
    let proxy = Proxy::new(broker.name_server_address(), 1).started();
    wait_until("the proxy", || get(proxy.http_address(), &anonymous(), "/readyz").unwrap().ends_with("ok\n"));
    // A proxy answers as its broker does.
    let status = |access: &Access, path| {
        let [own, proxied] = [broker.http_address(), proxy.http_address()].map(|address| {
            get(address, access, path).ok().and_then(|response| response.get(9..12)?.parse::<u16>().ok())
        });
        assert_eq!(own, proxied, "{path}");
        own
    };
    assert_eq!(["/healthz", "/readyz"].map(|path| status(&anonymous(), path)), [Some(200); 2]);
    for access in [anonymous(), signing("stranger", "wrong"), signing(OPERATOR, "wrong")] {
        assert_eq!(status(&access, "/metrics"), Some(401));
    }
    let certified = showing(&security::certificates().join("user-application.pem"));
    assert_eq!(
        [&security::user(TENANT), &certified].map(|access| status(access, "/metrics")),
        [Some(403); 2]
    );
    operate(&broker, "acl grant User:application Cluster:* Get");
    assert_eq!([&security::operator(), &certified].map(|access| status(access, "/metrics")), [Some(200); 2]);
    for certificate in security::strangers(broker.folder()) {
        assert_eq!(status(&showing(&certificate), "/metrics"), None);
    }
    assert_eq!(status(&Access { tls: Default::default(), ..security::operator() }, "/metrics"), None);
    assert_eq!(status(&security::operator(), "/../store"), Some(404));
}
