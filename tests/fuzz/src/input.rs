//! The shapes that inputs share.

use std::borrow::Cow;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use rmq_wire::message::Message;
use tempfile::TempDir;

const SEPARATOR: &[u8] = b"\n--\n";
/// With two bytes of count, it stands for a run of zeros.
const ZEROS: [u8; 2] = [0xFE, 0xED];
const ZEROS_MIN: usize = 32;

/// The first part, and the rest.
pub fn cut(input: &[u8]) -> (&[u8], &[u8]) {
    cut_at(input, SEPARATOR)
}

pub fn cut_at<'a>(input: &'a [u8], mark: &[u8]) -> (&'a [u8], &'a [u8]) {
    memchr::memmem::find(input, mark).map_or((input, &[]), |at| (&input[..at], &input[at + mark.len()..]))
}

pub fn parts(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let part;
        (part, input) = Some(input).filter(|rest| !rest.is_empty()).map(cut)?;
        Some(part)
    })
}

pub fn join<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Vec<u8> {
    Vec::from_iter(parts.into_iter().map(|part| part.as_ref().to_vec())).join(SEPARATOR)
}

pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

/// From `A=1;B=2`.
pub fn properties(pairs: &str) -> String {
    pairs.replace('=', "\u{1}").replace(';', "\u{2}")
}

pub fn address() -> SocketAddr {
    ([127, 0, 0, 1], 10911).into()
}

pub fn message<'a>(topic: &'a str, properties: &'a str, body: &'a [u8]) -> Message<'a> {
    Message {
        queue_id: 0,
        flag: 0,
        queue_offset: 0,
        position: 0,
        sys_flag: 0,
        born_at_ms: 1_700_000_000_000,
        born_host: address(),
        stored_at_ms: 1_700_000_000_001,
        store_host: address(),
        reconsume_times: 0,
        prepared_position: 0,
        body,
        topic,
        properties,
    }
}

/// Files are mostly padding, on which no mutation should be spent.
pub fn squeeze(mut bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    while let Some(&first) = bytes.first() {
        let zeros = bytes.iter().take(u16::MAX.into()).take_while(|&&byte| byte == 0).count();
        assert!(!bytes.starts_with(&ZEROS), "the seed has the mark for zeros; change a number in it");
        if zeros >= ZEROS_MIN {
            // The first zeros may be fields.
            out.extend(
                [&[0; ZEROS_MIN / 2][..], &ZEROS, &((zeros - ZEROS_MIN / 2) as u16).to_le_bytes()].concat(),
            );
            bytes = &bytes[zeros..];
        } else {
            out.push(first);
            bytes = &bytes[1..];
        }
    }
    out
}

pub fn expand(mut input: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    while out.len() < 1 << 20 {
        let (plain, rest) = cut_at(input, &ZEROS);
        out.extend_from_slice(plain);
        let Some((&count, rest)) = rest.split_first_chunk() else { break };
        out.extend_from_slice(&vec![0; u16::from_le_bytes(count).into()]);
        input = rest;
    }
    out
}

/// In memory if it can be, where a sync costs nothing.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

pub fn write_file(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}
