use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn framed(encoding: u8, header: &[u8]) -> Vec<u8> {
    let word = u32::from(encoding) << 24 | header.len() as u32;
    [&(header.len() as u32 + 4).to_be_bytes(), &word.to_be_bytes(), header].concat()
}

fn fields_of(frame: &Frame) -> BTreeMap<String, String> {
    frame.fields.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

#[test]
fn a_bad_prefix_is_refused_before_the_frame_arrives() {
    assert_eq!(length(&[0, 0, 1], FRAME_BYTES_MAX), Ok(None));
    assert!(matches!(length(&[1, 0, 0, 0], FRAME_BYTES_MAX), Err(FrameError::Length { .. })));
    assert!(matches!(length(&[0xff; 4], FRAME_BYTES_MAX), Err(FrameError::Length { .. })));
    assert!(matches!(length(&[0, 0, 0, 3], FRAME_BYTES_MAX), Err(FrameError::Length { .. })));
    assert_eq!(length(&[0x16, 3, 1, 2], FRAME_BYTES_MAX), Err(FrameError::Tls));
    assert_eq!(length(&[0, 0, 1, 0, 7, 0, 0, 1], FRAME_BYTES_MAX), Err(FrameError::Encoding(7)));
    assert_eq!(length(&[0, 0, 1, 0, 0, 0, 0, 253], FRAME_BYTES_MAX), Err(FrameError::HeaderLength(253)));
    assert_eq!(length(&[0, 0, 1, 0, 0, 0, 0, 252], FRAME_BYTES_MAX), Ok(Some(260)));
}

#[test]
fn unquoted_values_nulls_surrogates_and_unknown_keys_are_read() {
    let bytes = framed(
        0,
        br#" { "x" : [{"]":"}"},1], "code":10, "remark":null, "opaque":-7,
            "extFields":{"n":12,"b":true,"gone":null,"s":"\ud83d\ude00\ud83d\u0041\/"} }"#,
    );
    let frame = Frame::decode(&bytes).unwrap();
    assert_eq!((frame.code, frame.opaque, &frame.remark), (10, -7, &None));
    assert_eq!((frame.number("n"), frame.boolean("b"), frame.field("gone")), (Ok(12), Some(true), None));
    assert_eq!(frame.field("s"), Some("😀\u{fffd}A/"));
}

#[test]
fn bytes_that_are_not_utf8_are_replaced() {
    let bytes = framed(0, b"{\"code\":1,\"extFields\":{\"a\":\"x\xffy\"}}");
    assert_eq!(Frame::decode(&bytes).unwrap().field("a"), Some("x\u{fffd}y"));
}

#[test]
fn malformed_headers_are_refused() {
    let deep = format!(r#"{{"code":1,"x":{}}}"#, "[".repeat(500_000));
    let wide = format!(r#"{{"code":1,"extFields":{{{}"z":""}}}}"#, r#""a":"","#.repeat(FIELD_COUNT_MAX));
    for header in ["", "{}", "[]", r#"{"code":1"#, r#"{"code":"x"}"#, r#"{"code":1}x"#, &deep, &wide] {
        assert_eq!(Frame::decode(&framed(0, header.as_bytes())), Err(FrameError::Header), "{header:.40}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn json_headers_read_as_serde_json_wrote_them(
        code: i32, opaque: i32, pretty: bool, remark in "(?s).*",
        fields in prop::collection::btree_map("(?s).{0,6}", "(?s).{0,40}", 0..8),
    ) {
        let header = serde_json::json!({"code": code, "opaque": opaque, "remark": remark, "extFields": fields});
        let bytes = framed(0, if pretty { format!("{header:#}") } else { header.to_string() }.as_bytes());
        let frame = Frame::decode(&bytes).unwrap();
        prop_assert_eq!((frame.code, frame.opaque, frame.remark.as_deref()), (code, opaque, Some(&*remark)));
        prop_assert_eq!(fields_of(&frame), fields);
    }

    #[test]
    fn written_frames_read_back_and_are_valid_json(
        binary: bool, code: i16, opaque: i32, body: Vec<u8>, remark in "(?s).+",
        fields in prop::collection::btree_map("[a-z]{1,6}", "(?s).{0,40}", 0..8),
    ) {
        let encoding = if binary { Encoding::Binary } else { Encoding::Json };
        let mut out = vec![1, 2, 3];
        let writer = FrameWriter::response(&mut out, encoding, code.into(), opaque, Some(&remark));
        fields.iter().fold(writer, |writer, (name, value)| writer.field(name, value)).finish(&body);
        let bytes = &out[3..];

        prop_assert_eq!(length(bytes, FRAME_BYTES_MAX), Ok(Some(bytes.len())));
        let frame = Frame::decode(bytes).unwrap();
        prop_assert!(frame.is_response());
        prop_assert_eq!((frame.code, frame.opaque, &*frame.body), (code.into(), opaque, &*body));
        prop_assert_eq!((frame.remark.as_deref(), &fields_of(&frame)), (Some(&*remark), &fields));
        if !binary {
            let header: serde_json::Value = serde_json::from_slice(&bytes[8..bytes.len() - body.len()]).unwrap();
            prop_assert_eq!(&header["extFields"], &serde_json::json!(fields));
        }
    }

    #[test]
    fn damaged_headers_decode_or_are_refused(binary: bool, edits: Vec<(prop::sample::Index, u8)>) {
        let mut out = Vec::new();
        let encoding = if binary { Encoding::Binary } else { Encoding::Json };
        FrameWriter::request(&mut out, encoding, 310, 9).field("i", "é\u{1}\"😀\\").number("e", 3).finish(b"body");
        for (index, byte) in edits {
            let mut damaged = out.clone();
            *index.get_mut(&mut damaged[8..]) = byte;
            match Frame::decode(&damaged) {
                Ok(frame) => prop_assert_eq!(frame.body.len(), 4),
                Err(error) => prop_assert_eq!(error, FrameError::Header),
            }
        }
    }
}
