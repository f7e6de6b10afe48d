//! Modes, renewals and the certificates that `rmq-shard cert` makes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rmq_client::{Access, Connection};
use rmq_guard::tls::Issuer;

use crate::stage::*;
use crate::support::broker::Broker;
use crate::support::security::{self, certificates, save};
use crate::support::{PATIENCE, wait_until};

const DAY: Duration = Duration::from_secs(24 * 3600);

fn trusting(ca: &Path, shown: Option<&Path>) -> Access {
    Access { tls: security::tls(ca, shown), credentials: None }
}

fn is_served(broker: &Broker, access: &Access) -> bool {
    let connection = Connection::connect_with(&broker.address().to_string(), PATIENCE, access);
    connection.and_then(|mut connection| send(&mut connection, MINE, "body")).is_ok()
}

fn with_certificate(broker: Broker, certificate: &Path) -> Broker {
    let key = certificate.with_extension("key");
    broker.set("tls.server.certPath", certificate.display()).set("tls.server.keyPath", key.display())
}

#[test]
fn the_mode_says_who_is_served() {
    for (key, value, served) in [
        ("tls.server.mode", "disabled", [true, false]),
        ("tls.server.mode", "permissive", [true, true]),
        ("tls.server.mode", "ENFORCING", [false, true]),
        ("sslEnabled", "true", [false, true]),
    ] {
        // The client checks the certificate, so a path has turned the test mode off.
        let broker =
            with_certificate(Broker::new(1), &certificates().join("node.pem")).set(key, value).started();
        assert_eq!(
            [Access::default(), security::anonymous()].map(|it| is_served(&broker, &it)),
            served,
            "{value}"
        );
    }
}

#[test]
fn a_tls_properties_is_read_as_people_save_it() {
    let (broker, text) = (Broker::new(1), fs::read_to_string(certificates().join("tls.properties")).unwrap());
    let text =
        format!("\u{feff}{}", text.replace("optional", "Require").replace('=', " = ").replace('\n', " \r\n"));
    let path = file(&broker, "tls.properties", &text);
    let broker = broker.set("tls.config.file", path).started();
    let certified =
        trusting(&certificates().join("ca.pem"), Some(&certificates().join("user-application.pem")));
    assert_eq!([security::anonymous(), certified].map(|it| is_served(&broker, &it)), [false, true]);
}

#[test]
fn a_certificate_that_nobody_verified_is_no_identity() {
    let broker = furnished(secured().set("tls.server.authClient", false));
    let access = trusting(&certificates().join("ca.pem"), Some(&certificates().join("user-application.pem")));
    assert_denied(send(&mut security::connect(broker.address(), &access), MINE, "body"), "no access key");
}

#[test]
fn a_renewal_needs_no_restart_and_a_bad_one_changes_nothing() {
    let broker = Broker::new(2);
    let (stem, hosts, now) = (broker.folder().join("node"), ["localhost".into()], SystemTime::now());
    let chain = save(&stem, &security::issuer().node(&hosts, now + 2 * DAY).unwrap());
    let mut broker = with_certificate(broker, &chain).set("sslEnabled", true).started();
    broker.await_log("hours; renew it");
    broker.await_log("alert certificate:");
    let mut open = security::connect(broker.address(), &security::anonymous());

    let (issuer, ca) = Issuer::create(now + 400 * DAY).unwrap();
    let (new, renewed) = (
        trusting(&save(&stem.with_file_name("ca"), &ca), None),
        issuer.node(&hosts, now + 90 * DAY).unwrap(),
    );
    for (count, half_done) in [&renewed.certificate[..200], &renewed.certificate].into_iter().enumerate() {
        fs::write(&chain, half_done).unwrap();
        wait_until("the warning", || {
            broker.log().matches("; keeping the certificate that is in use").count() > count
        });
        assert!(is_served(&broker, &security::anonymous()) && !is_served(&broker, &new));
    }
    save(&stem, &renewed);
    wait_until("the renewal", || is_served(&broker, &new));
    assert!(!is_served(&broker, &security::anonymous()));
    send(&mut open, MINE, "on the old connection").unwrap();
}

#[test]
fn keys_are_private() {
    let mode = |name| certificates().join(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!([".", "ca.key", "node.key", "user-application.key"].map(mode), [0o700, 0o600, 0o600, 0o600]);
}
