//! A request is passed on as it came, so the broker must read the same code in it as the proxy has.

use rmq_wire::frame::{Encoding, Frame, FrameError};
use serde::de::IgnoredAny;

const PREFIX_BYTES: usize = 8;

/// Strict JSON with these keys, each at most once. Apache RocketMQ's parser also takes escaped and respelt ones.
#[derive(Default, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PlainHeader {
    code: IgnoredAny,
    #[serde(rename = "extFields")]
    fields: IgnoredAny,
    flag: IgnoredAny,
    language: IgnoredAny,
    opaque: IgnoredAny,
    remark: IgnoredAny,
    #[serde(rename = "serializeTypeCurrentRPC")]
    encoding: IgnoredAny,
    version: IgnoredAny,
}

/// `frame` was decoded from `bytes`.
pub(super) fn check_header(frame: &Frame, bytes: &[u8]) -> Result<(), FrameError> {
    if frame.encoding == Encoding::Json {
        let header = &bytes[PREFIX_BYTES..bytes.len() - frame.body.len()];
        serde_json::from_slice::<PlainHeader>(header).map_err(|_| FrameError::Header)?;
    }
    Ok(())
}

#[test]
fn a_header_that_could_be_read_with_another_code_is_refused() {
    let check = |more: &str| {
        let header = format!(r#"{{"code":30,"extFields":{{"bname":"a"}},"remark":null{more}}}"#);
        let length = header.len() as u32;
        let bytes = [&(length + 8).to_be_bytes(), &length.to_be_bytes(), header.as_bytes(), b"body"].concat();
        check_header(&Frame::decode(&bytes).unwrap(), &bytes)
    };
    assert_eq!(check(r#","language":"GO","serializeTypeCurrentRPC":"JSON""#), Ok(()));
    for more in [r#","\u0063ode":215"#, r#","Code":215"#, r#","code":31"#, r#","flag":0,"\u0066lag":1"#] {
        assert_eq!(check(more), Err(FrameError::Header), "{more}");
    }
}
