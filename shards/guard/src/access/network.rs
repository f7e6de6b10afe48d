//! Ranges of addresses, as ACL 2.0 and ACL 1.0 write them.

use std::net::IpAddr;
use std::ops::RangeInclusive;

/// An IPv4 address counts as its mapped IPv6 one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Network(RangeInclusive<u128>);

fn number(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().to_bits(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

impl Network {
    pub fn contains(&self, ip: IpAddr) -> bool {
        self.0.contains(&number(ip))
    }

    /// An address, or a block such as `10.0.0.0/8`.
    pub fn parse(text: &str) -> Option<Self> {
        let (ip, prefix) = text.split_once('/').map_or((text, None), |(ip, prefix)| (ip, Some(prefix)));
        let ip: IpAddr = ip.parse().ok()?;
        let width: u32 = if ip.is_ipv4() { 32 } else { 128 };
        let free_bits = width.checked_sub(prefix.map_or(Ok(width), str::parse).ok()?)?;
        let free = u128::MAX.checked_shr(128 - free_bits).unwrap_or(0);
        Some(Self(number(ip) & !free..=number(ip) | free))
    }

    /// ACL 1.0's forms: `*`, a list, `10.0.0.{1,2}`, `192.168.*.*` and `192.168.1.1-100`, and the same in IPv6.
    pub fn parse_pattern(text: &str) -> Option<Vec<Self>> {
        if matches!(text, "*" | "*.*.*.*" | "*:*:*:*:*:*:*:*") {
            return Some(vec![Self(0..=u128::MAX)]);
        }
        let (head, list) = text.strip_suffix('}').and_then(|text| text.split_once('{')).unwrap_or(("", text));
        let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
        items.map(|item| Self::parse_span(&format!("{head}{item}"))).collect()
    }

    fn parse_span(text: &str) -> Option<Self> {
        let Some(open_at) = text.find(['*', '-']) else { return Self::parse(text) };
        let (separator, highest) = if text.contains(':') { (':', "ffff") } else { ('.', "255") };
        // Only stars may follow the first open part, so that the addresses are one range.
        if text[open_at..].split(separator).skip(1).any(|part| part != "*") {
            return None;
        }
        let ends = text.split(separator).map(|part| match part {
            "*" => ("0", highest),
            part => part.split_once('-').unwrap_or((part, part)),
        });
        let (first, last): (Vec<_>, Vec<_>) = ends.unzip();
        let address = |parts: Vec<&str>| parts.join(&separator.to_string()).parse().ok().map(number);
        Some(address(first)?..=address(last)?).filter(|range| !range.is_empty()).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_holds_its_addresses_and_no_neighbour() {
        for (pattern, inside, outside) in [
            ("10.0.0.1", "10.0.0.1", "10.0.0.2"),
            ("10.0.0.1", "::ffff:10.0.0.1", "::a00:1"),
            ("10.1.2.3/8", "10.255.0.0", "11.0.0.0"),
            ("0.0.0.0/0", "8.8.8.8", "fd00::1"),
            ("fd00::/16", "fd00:1::", "fd01::"),
            ("10.0.0.1, 10.0.0.3", "10.0.0.3", "10.0.0.2"),
            ("10.0.0.{1, 3}", "10.0.0.3", "10.0.0.13"),
            ("192.168.*.*", "192.168.255.255", "192.169.0.0"),
            ("192.168.1-10.*", "192.168.10.255", "192.168.11.0"),
            ("192.168.1.1-100", "192.168.1.100", "192.168.1.101"),
            ("1050::0005:0600:300c:1-200", "1050::5:600:300c:1ff", "1050::5:600:300c:201"),
            ("2::ac5:78:1-200:*", "2::ac5:78:200:ffff", "2::ac5:78:0:1"),
        ] {
            let networks = Network::parse_pattern(pattern).unwrap();
            let holds = |ip: &str| networks.iter().any(|network| network.contains(ip.parse().unwrap()));
            assert!(holds(inside) && !holds(outside), "{pattern}");
        }
        assert!(Network::parse("::/0").unwrap().contains("fd00::1".parse().unwrap()));
        assert_eq!(Network::parse_pattern(""), Some(Vec::new()));
    }

    #[test]
    fn what_is_not_a_range_is_refused() {
        for pattern in ["10.0.0", "10.0.0.0/33", "10.*.0.1", "10.0.0.9-1", "10.0.0.1*", "host", "10.0.0.{1"] {
            assert_eq!(Network::parse_pattern(pattern), None, "{pattern}");
        }
    }
}
