//! The port, and its certificate.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};

use crate::programs::Program;
use crate::stage::{Stage, broker};
use crate::support::broker::Broker;
use crate::support::wait_until;

/// Writes a new pair as `cert` and `key`, and gives a copy of the certificate that is called `name`.
fn issue(folder: &Path, name: &str) -> PathBuf {
    let made = rcgen::generate_simple_self_signed(["broker.example".to_owned()]).unwrap();
    for (file, label, bytes) in [
        (name, "CERTIFICATE", &made.cert.der()[..]),
        ("cert", "CERTIFICATE", made.cert.der()),
        ("key", "PRIVATE KEY", &made.signing_key.serialize_der()),
    ] {
        let text = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, bytes);
        fs::write(folder.join(file), format!("-----BEGIN {label}-----\n{text}\n-----END {label}-----\n"))
            .unwrap();
    }
    folder.join(name)
}

fn with_certificate() -> (Broker, PathBuf) {
    let broker = broker().set("tlsCertPath", "cert").set("tlsKeyPath", "key");
    let first = issue(broker.folder(), "first");
    (broker, first)
}

/// In cleartext, unless it trusts a certificate.
fn gets_through(stage: &Stage, trusted: Option<&Path>) -> bool {
    let trusted = trusted.map_or("cleartext", |path| path.to_str().unwrap());
    Program::Python("tls.py").play(trusted, stage.endpoint(), &[]) == "sent"
}

#[test]
fn the_tls_mode_decides_who_gets_through() {
    for (mode, expected) in
        [("permissive", [true, true]), ("enforcing", [false, true]), ("disabled", [true, false])]
    {
        let (broker, trusted) = with_certificate();
        let stage = Stage::new(broker.set("grpcTlsMode", mode));
        assert_eq!([None, Some(&*trusted)].map(|trusted| gets_through(&stage, trusted)), expected, "{mode}");
        assert_eq!(stage.broker.log().contains(&format!("grpcTlsMode is {mode}")), mode != "permissive");
    }
}

#[test]
fn a_renewed_certificate_is_used_and_a_broken_one_is_not() {
    let (broker, first) = with_certificate();
    let stage = Stage::new(broker);
    fs::write(stage.broker.folder().join("key"), "half written").unwrap();
    wait_until("a warning", || {
        assert!(gets_through(&stage, Some(&first)));
        stage.broker.log().contains("keeping the certificate that is in use")
    });
    let second = issue(stage.broker.folder(), "second");
    wait_until("the new certificate", || gets_through(&stage, Some(&second)));
    assert!(!gets_through(&stage, Some(&first)));
}

#[test]
fn an_unusable_certificate_stops_the_start() {
    let refusal = |broker: Broker, expected: &str| {
        let text = broker.refused_start();
        assert!(text.contains(expected), "{text}");
    };
    refusal(with_certificate().0.unset("tlsKeyPath"), "set tlsKeyPath too");
    refusal(with_certificate().0.set("tlsKeyPath", "missing"), "cannot read missing (tlsKeyPath)");
    refusal(with_certificate().0.set("tlsKeyPath", "cert"), "holds no unencrypted private key");
    let (broker, _) = with_certificate();
    issue(broker.folder(), "second");
    refusal(broker.set("tlsCertPath", "first"), "cannot be used together");
}

#[test]
fn a_taken_port_stops_the_start_unless_it_is_the_default() {
    let named = broker();
    let _taken = TcpListener::bind(named.grpc_address()).unwrap();
    assert!(named.refused_start().contains("change grpcServerPort"));

    // If this fails, another program has the port, which does as well.
    let _default = TcpListener::bind("127.0.0.1:8081");
    assert!(broker().unset("grpcServerPort").started().log().contains("Going on without gRPC"));
}

#[test]
fn port_zero_turns_grpc_off() {
    let broker = broker().set("grpcServerPort", 0).started();
    assert!(!broker.log().contains("gRPC"));
    assert!(TcpStream::connect(broker.grpc_address()).is_err());
}
