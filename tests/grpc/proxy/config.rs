//! rmq-proxy.json, and the proxy's flags.

use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::process::{rmq_shard, run, run_refused};

fn with_file<T>(bytes: impl AsRef<[u8]>, act: impl FnOnce(&mut Command) -> T) -> T {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    act(rmq_shard().args(["proxy", "--print-config", "-c"]).arg(file.path()))
}

/// The effective settings, and the log.
fn printed(command: &mut Command) -> (Value, String) {
    let finished = run(command);
    assert!(finished.status.success(), "{}", finished.stderr);
    (serde_json::from_str(&finished.stdout).unwrap(), finished.stderr)
}

#[test]
fn a_file_is_read_as_people_save_it() {
    let text = "// 代理\r\n{\r\n  'namesrvAddr': ' a:1;b:2 ', /* was 8081 */ grpcServerPort: \"9081\",\r\n  \
                \"EnableTopicMessageTypeCheck\": \"FALSE\", \"tlsCertPath\": null, \"proxyMode\": \"cluster\",\r\n}\r\n";
    let marked = format!("\u{feff}{text}");
    let utf_16 = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [text.into(), marked.into_bytes(), utf_16, encoding_rs::GBK.encode(text).0.into_owned()] {
        let (settings, log) = with_file(bytes, printed);
        let values =
            ["namesrvAddr", "grpcServerPort", "enableTopicMessageTypeCheck"].map(|key| &settings[key]);
        assert_eq!((values, &*log), ([&json!("a:1;b:2"), &json!(9081), &json!(false)], ""));
    }
}

#[test]
fn the_sample_and_the_printed_settings_load_without_a_word() {
    let (settings, log) = with_file(include_str!("../../../conf/rmq-proxy.json"), printed);
    assert_eq!(log, "");
    assert_eq!(with_file(settings.to_string(), printed), (settings, log));
}

#[test]
fn keys_without_effect_are_named_and_their_values_are_not() {
    let text = "{\"grpcThreadPoolNums\": 8,\n\"metricCollectorMode\": {\"a\": \"secret\"},\n\"grpcServerProt\": 1, \"a\\u001b\": 1}";
    let (_, log) = with_file(text, printed);
    for part in [
        "internals: grpcThreadPoolNums",
        "yet: metricCollectorMode",
        ":3; nearest: grpcServerPort",
        "a\\u{1b}",
    ] {
        assert!(log.contains(part), "{part}: {log}");
    }
    assert!(!log.contains("secret"), "{log}");
}

#[test]
fn a_file_that_cannot_be_honoured_stops_the_start() {
    for (text, reason) in [
        ("", "must be one JSON object"),
        ("grpcServerPort=8081", "must be one JSON object"),
        ("{\n\"grpcServerPort\": 8081", "must be one JSON object"),
        (&"[".repeat(100_000), "must be one JSON object"),
        ("{\n\"grpcServerPort\": 80810}", ":2: grpcServerPort is \"80810\", but must be"),
        ("{\"grpcServerPort\": 0}", "give it a port"),
        ("{\"namesrvAddr\": [\"a:1\"]}", "separated by ;"),
        ("{\"authenticationEnabled\": true}", "needs the brokers' innerClientAuthenticationCredentials"),
        ("{\"enableACL\": \"yes\"}", "must be true or false"),
        ("{\"remotingAccessAddr\": \"http://a\"}", "host:port"),
        ("{\"proxyMode\": \"local\"}", "serves gRPC itself"),
        ("{\"tlsTestModeEnable\": false}", "set tlsCertPath"),
    ] {
        let refusal = with_file(text, run_refused);
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn only_a_file_or_a_flag_opens_the_proxy_to_the_network() {
    let bound =
        |(settings, _): (Value, String)| ["bindAddress", "grpcBindAddress"].map(|key| settings[key].clone());
    assert_eq!(bound(printed(rmq_shard().args(["proxy", "--print-config"]))), ["127.0.0.1"; 2]);
    assert_eq!(bound(printed(rmq_shard().args(["proxy", "--print-config", "--listen", "::"]))), ["::"; 2]);
    assert_eq!(bound(with_file("{}", printed)), ["0.0.0.0"; 2]);
    assert_eq!(bound(with_file("{\"bindAddress\": \"127.0.0.2\"}", printed)), ["127.0.0.2"; 2]);
}

#[test]
fn a_taken_port_stops_the_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = format!("grpcServerPort={}", taken.local_addr().unwrap().port());
    let refusal = run_refused(rmq_shard().args(["proxy", "--set", &port]));
    assert!(refusal.contains("already in use") && refusal.contains("grpcServerPort"), "{refusal}");
}
