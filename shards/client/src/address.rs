//! `host:port` lists, as in `namesrvAddr`.

use std::net::SocketAddr;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not host:port; write, for example, 127.0.0.1:9876, and separate several with ;")]
pub struct AddressError(String);

/// The distinct addresses of a list, in order. Nothing is resolved.
pub fn parse_addresses(list: &str) -> Result<Vec<String>, AddressError> {
    let mut addresses: Vec<String> = Vec::new();
    for address in list.split(';').map(str::trim).filter(|address| !address.is_empty()) {
        let valid = address.rsplit_once(':').is_some_and(|(host, port)| {
            matches!(port.parse(), Ok(1..=u16::MAX))
                && (is_host_name(host) || address.parse::<SocketAddr>().is_ok())
        });
        if !valid {
            return Err(AddressError(address.chars().take(80).collect()));
        }
        if !addresses.iter().any(|seen| seen == address) {
            addresses.push(address.to_owned());
        }
    }
    Ok(addresses)
}

/// Digits and dots alone are not a name but an IP address, or a mistyped one.
pub fn is_host_name(text: &str) -> bool {
    text.len() <= 253
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        && text.bytes().any(|byte| byte.is_ascii_alphabetic())
}
