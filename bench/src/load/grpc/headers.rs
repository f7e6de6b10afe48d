//! A call's headers as the Java client 5.2.2 compresses them: no Huffman code, and every field goes into HPACK's
//! table. The request id and the deadline are new each time, so the others are pushed out and sent again.

use std::collections::VecDeque;
use std::io::Write;

use super::protobuf::Writer;

pub const TABLE_BYTES: usize = 4096;
/// What HPACK counts for an entry, beside its name and value.
const ENTRY_BYTES: usize = 32;
const FIRST_DYNAMIC_INDEX: u64 = 62;
const POST_AND_HTTP: [u8; 2] = [0x83, 0x86];
pub const CLIENT_VERSION: &str = "5.2.2";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    QueryRoute,
    Telemetry,
    SendMessage,
    ReceiveMessage,
    AckMessage,
}

/// What differs from call to call.
pub struct Stamp {
    pub unix_seconds: u64,
    pub request_id: u128,
    /// A number and gRPC's letter for its unit.
    pub timeout: (u64, char),
}

struct Field {
    name: &'static str,
    /// Of the name, in HPACK's static table.
    static_index: Option<u64>,
    value: Vec<u8>,
    has_changed: bool,
    /// The number of its last entry, counted from the connection's first.
    entry: Option<u64>,
}

impl Field {
    fn new(name: &'static str, value: &str) -> Self {
        let known = [(":authority", 1), (":path", 4), ("content-type", 31), ("user-agent", 58)];
        let static_index = known.iter().find(|known| known.0 == name).map(|known| known.1);
        Self { name, static_index, value: value.into(), has_changed: false, entry: None }
    }

    fn change(&mut self) -> &mut Vec<u8> {
        self.has_changed = true;
        self.value.clear();
        &mut self.value
    }
}

/// Mirrors the broker's table.
#[derive(Default)]
struct Table {
    /// Oldest first.
    sizes: VecDeque<usize>,
    bytes: usize,
    added: u64,
}

impl Table {
    fn index(&self, entry: Option<u64>) -> Option<u64> {
        let age = entry.map(|entry| self.added - 1 - entry)?;
        (age < self.sizes.len() as u64).then_some(FIRST_DYNAMIC_INDEX + age)
    }

    fn write(&mut self, out: &mut Vec<u8>, field: &mut Field) {
        if let Some(index) = self.index(field.entry).filter(|_| !field.has_changed) {
            return write_integer(out, 0x80, 0x7F, index);
        }
        let size = field.name.len() + field.value.len() + ENTRY_BYTES;
        self.bytes += size;
        while self.bytes > TABLE_BYTES {
            self.bytes -= self.sizes.pop_front().expect("a field is smaller than the table");
        }
        let name_index = field.static_index.or(self.index(field.entry));
        write_integer(out, 0x40, 0x3F, name_index.unwrap_or(0));
        if name_index.is_none() {
            write_text(out, field.name.as_bytes());
        }
        write_text(out, &field.value);
        self.sizes.push_back(size);
        (field.entry, field.has_changed) = (Some(self.added), false);
        self.added += 1;
    }
}

fn write_integer(out: &mut Vec<u8>, pattern: u8, mask: u8, value: u64) {
    out.push(pattern | value.min(mask.into()) as u8);
    if let Some(rest) = value.checked_sub(mask.into()) {
        Writer(out).varint(rest);
    }
}

fn write_text(out: &mut Vec<u8>, text: &[u8]) {
    write_integer(out, 0, 0x7F, text.len() as u64);
    out.extend_from_slice(text);
}

/// One connection's encoder.
pub struct Headers {
    table: Table,
    authority: Field,
    /// By method.
    paths: [Field; 5],
    rest: [Field; 12],
    unix_seconds: Option<u64>,
}

impl Headers {
    pub fn new(client_id: &str) -> Self {
        use Method::*;
        let path = |method| Field::new(":path", &format!("/apache.rocketmq.v2.MessagingService/{method:?}"));
        let rest = [
            ("content-type", "application/grpc"),
            ("te", "trailers"),
            ("user-agent", "grpc-java-netty/1.50.0"),
            ("x-mq-language", "JAVA"),
            ("x-mq-protocol", "v2"),
            ("x-mq-client-version", CLIENT_VERSION),
            ("x-mq-date-time", ""),
            ("x-mq-request-id", ""),
            ("x-mq-client-id", client_id),
            ("x-mq-namespace", ""),
            ("grpc-accept-encoding", "gzip"),
            ("grpc-timeout", ""),
        ];
        Self {
            table: Table::default(),
            authority: Field::new(":authority", "IPAuthority"),
            paths: [QueryRoute, Telemetry, SendMessage, ReceiveMessage, AckMessage].map(path),
            rest: rest.map(|(name, value)| Field::new(name, value)),
            unix_seconds: None,
        }
    }

    pub fn write(&mut self, out: &mut Vec<u8>, method: Method, stamp: &Stamp) {
        let [.., date_time, request_id, _, _, _, timeout] = &mut self.rest;
        if self.unix_seconds.replace(stamp.unix_seconds) != Some(stamp.unix_seconds) {
            write_date_time(date_time.change(), stamp.unix_seconds);
        }
        write_uuid(request_id.change(), stamp.request_id);
        write!(timeout.change(), "{}{}", stamp.timeout.0, stamp.timeout.1).expect("a Vec takes any write");

        self.table.write(out, &mut self.authority);
        self.table.write(out, &mut self.paths[method as usize]);
        out.extend_from_slice(&POST_AND_HTTP);
        self.rest.iter_mut().for_each(|field| self.table.write(out, field));
    }
}

fn write_date_time(out: &mut Vec<u8>, unix_seconds: u64) {
    let time = time::OffsetDateTime::UNIX_EPOCH + std::time::Duration::from_secs(unix_seconds);
    let ((year, month, day), (hour, minute, second)) = (time.to_calendar_date(), time.to_hms());
    write!(out, "{year}{:02}{day:02}T{hour:02}{minute:02}{second:02}Z", month as u8)
        .expect("a Vec takes any write");
}

fn write_uuid(out: &mut Vec<u8>, id: u128) {
    for (index, byte) in id.to_be_bytes().into_iter().enumerate() {
        if matches!(index, 4 | 6 | 8 | 10) {
            out.push(b'-');
        }
        out.extend([byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[digit as usize]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_producers_first_calls_have_the_java_clients_bytes() {
        let mut headers = Headers::new("vm@4312@0@938gq3j3q");
        let mut block = |method, second: u64, request_id, timeout| {
            let mut out = Vec::new();
            headers.write(
                &mut out,
                method,
                &Stamp { unix_seconds: 1_798_230_180 + second, request_id, timeout },
            );
            out.escape_ascii().to_string()
        };
        let text = |bytes: &[u8]| bytes.escape_ascii().to_string();
        assert_eq!(
            block(Method::QueryRoute, 39, 0xf99dd21e_66f2_496d_81a3_c56ea17aaa20, (2_157_764, 'u')),
            text(
                b"\x41\x0bIPAuthority\x44\x2f/apache.rocketmq.v2.MessagingService/QueryRoute\x83\x86\
                  \x5f\x10application/grpc\x40\x02te\x08trailers\x7a\x16grpc-java-netty/1.50.0\
                  \x40\x0dx-mq-language\x04JAVA\x40\x0dx-mq-protocol\x02v2\x40\x13x-mq-client-version\x055.2.2\
                  \x40\x0ex-mq-date-time\x1020261225T202339Z\
                  \x40\x0fx-mq-request-id\x24f99dd21e-66f2-496d-81a3-c56ea17aaa20\
                  \x40\x0ex-mq-client-id\x13vm@4312@0@938gq3j3q\x40\x0ex-mq-namespace\x00\
                  \x40\x14grpc-accept-encoding\x04gzip\x40\x0cgrpc-timeout\x082157764u"
            )
        );
        block(Method::Telemetry, 40, 0, (31_535_999, 'M'));
        block(Method::SendMessage, 41, 0, (2_993_689, 'u'));
        assert_eq!(
            block(Method::SendMessage, 41, 0x50e195ea_9c5e_4380_ad88_efc39628d8e4, (2_999_798, 'u')),
            text(
                b"\xd3\xc1\x83\x86\xd1\xd0\xcf\xce\xcd\xcc\xc0\x7f\x00\x2450e195ea-9c5e-4380-ad88-efc39628d8e4\
                  \xca\xc9\xc8\x7f\x00\x082999798u"
            )
        );
    }
}
