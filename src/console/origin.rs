//! Keeps other sites' pages from using the API through their visitor's browser, which may be on this machine, or hold a
//! password or a certificate for this port.

use std::net::IpAddr;

use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HOST, ORIGIN};
use hyper::http::uri::Authority;

use super::refusal::Refusal;
use crate::monitor::http::Call;

pub(super) fn check(call: &Call, authenticates: bool) -> Result<(), Refusal> {
    let host = call.header(HOST).unwrap_or_default();
    // A stranger can point a name of their own at this port, and is then of the same origin. Only TLS shows that up.
    if !(call.is_encrypted && authenticates || is_beyond_dns(host)) {
        let cause =
            "without TLS and users, the API answers only to localhost or an IP address; use one as the host";
        return Err(Refusal::new(StatusCode::FORBIDDEN, cause));
    }
    let is_own = match (call.header("sec-fetch-site"), call.header(ORIGIN)) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_some_and(|it| it.1.eq_ignore_ascii_case(host)),
        (None, None) => true,
    };
    match is_own {
        true => Ok(()),
        false => Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "another site's page may not call the API; use the console",
        )),
    }
}

/// No browser sends this type to another origin without asking first, and none is ever told that it may.
pub(super) fn check_json(call: &Call) -> Result<(), Refusal> {
    let kind = call.header(CONTENT_TYPE).and_then(|value| value.split(';').next()).unwrap_or_default();
    match kind.trim().eq_ignore_ascii_case("application/json") {
        true => Ok(()),
        false => Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send Content-Type: application/json")),
    }
}

fn is_beyond_dns(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|it| {
        let name = it.host().trim_start_matches('[').trim_end_matches(']');
        !host.contains('@') && (name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok())
    })
}

#[test]
fn only_localhost_and_addresses_are_beyond_dns() {
    for host in ["localhost", "LocalHost:5557", "127.0.0.1:5557", "10.0.0.7", "[::1]:5557"] {
        assert!(is_beyond_dns(host), "{host}");
    }
    for host in
        ["", "a.example", "localhost.example:5557", "127.0.0.1.example", "a.example@localhost", "[::1"]
    {
        assert!(!is_beyond_dns(host), "{host}");
    }
}
