use std::io::Write;

use serde_json::{Value, json};

use super::*;

const BYTES_MAX: usize = 1 << 20;

fn parse(rules: &str) -> Result<Rules, RuleError> {
    let pairs = rules.split(' ').map(|rule| rule.split_once('=').unwrap());
    Rules::parse(&pairs.map(|(key, value)| (format!("mask.{key}"), value.to_owned())).collect())
}

fn key() -> HashKey {
    HashKey::new(&[0x0B; 20]).unwrap()
}

fn body(rules: &str, sent: impl AsRef<[u8]>) -> Result<String, MaskError> {
    let masker = Masker { rules: &parse(rules).unwrap(), key: Some(&key()) };
    masker.body(sent.as_ref(), BYTES_MAX).map(|masked| String::from_utf8(masked).unwrap())
}

#[test]
fn named_fields_are_masked_and_the_rest_keeps_its_bytes() {
    let sent =
        r#" { "a": 1, "n": 1.50e400, "user": {"b": [1, {"c": 2}], "c": "x"}, "é": { "a" : "\u00e9" } } "#;
    assert_eq!(
        body("body.a=drop body.user.b=redact", sent).unwrap(),
        r#"{"n":1.50e400,"user":{"b":"***","c":"x"},"é":{ "a" : "\u00e9" }}"#
    );
    assert_eq!(body("body.a=drop", "\u{FEFF}[{\"a\":1},{},[],null]\r\n").unwrap(), "[{},{},[],null]");
}

#[test]
fn no_spelling_of_a_field_escapes_its_rule() {
    for sent in [
        r#"{"user":{"phone":"SECRET","phone":"SECRET"},"user":{"phone":["SECRET"]}}"#,
        r#"{"\u0075ser":{"ph\u006Fne":"SECRET"}}"#,
        r#"{"USER":{"Phone ":"SECRET"}}"#,
        r#"{"user.phone":"SECRET","user":{"phone.home":"SECRET"}}"#,
        r#"[[{"user":[{"phone":{"home":"SECRET"}}]}]]"#,
        r#"{"user":"{\"phone\":\"SECRET\"}"}"#,
        r#"{"user":" [\u007b \"phone\":\"SECRET\"}]"}"#,
        r#"{"x\\":"\"}","user":{"phone":"\\\"SECRET"}}"#,
    ] {
        for rule in ["user.phone=drop", "user.*=redact", "**.phone=hash", "**.user.**.phone=drop"] {
            let masked = body(&format!("body.{rule}"), sent).unwrap();
            assert!(!masked.contains("SECRET"), "{rule} made {masked} of {sent}");
            serde_json::from_str::<Value>(&masked).unwrap();
        }
    }
}

#[test]
fn what_cannot_be_read_is_refused() {
    let refusal = |sent: &[u8]| body("body.**.a=hash", sent).unwrap_err();
    for sent in
        ["", "a=1", "\"{}\"", "7", "{a:1}", "{'a':1}", "{} {}", "{\"a\":1,}", "{\"a\":1", "[1]//", "[NaN]"]
    {
        assert_eq!(refusal(sent.as_bytes()), MaskError::NotJson, "{sent}");
    }
    assert_eq!(refusal(b"{\"a\":\"\xFF\"}"), MaskError::NotJson);
    assert_eq!(refusal(b"{\0}\0"), MaskError::NotJson);
    assert_eq!(refusal(br#"{"a\ud800":1}"#), MaskError::BrokenText);
    assert_eq!(refusal(br#"{"b":"{\"a\":\"cut"}"#), MaskError::BrokenInnerJson);
    assert_eq!(refusal(format!("[{}0]", r#"{"a":1},"#.repeat(30_000)).as_bytes()), MaskError::TooLarge);
    let keyless = Masker { rules: &parse("body.a=hash").unwrap(), key: None };
    assert_eq!(keyless.body(br#"{"a":1}"#, BYTES_MAX), Err(MaskError::NoKey));
}

#[test]
fn depth_is_limited_only_where_a_rule_could_match() {
    let nested = |depth| format!("{{\"b\":{}{}}}", "[".repeat(depth), "]".repeat(depth));
    assert!(body("body.b.a=drop", nested(63)).is_ok());
    assert_eq!(body("body.b.a=drop", nested(64)), Err(MaskError::TooDeep));
    assert_eq!(body("body.**.a=drop", nested(200_000)), Err(MaskError::TooDeep));
    assert_eq!(body("body.a=drop", nested(200_000)).unwrap(), nested(200_000));
    let wrapped = (0..5).fold(json!({ "a": 1 }), |inner, _| json!({ "b": inner.to_string() }));
    assert_eq!(body("body.**.a=drop", wrapped.to_string()), Err(MaskError::TooDeep));
}

fn random_value(random: &mut fastrand::Rng, depth: u32) -> Value {
    let count = random.usize(..4);
    match random.u32(if depth == 0 { 4 } else { 0 }..if depth < 5 { 7 } else { 4 }) {
        0 => [Value::Null, json!(true), json!(-1.5)][random.usize(..3)].clone(),
        1 => json!(random.u64(..)),
        2 | 3 => json!(String::from_iter(
            (0..count).filter_map(|_| random.choice(['"', '\\', ',', ':', ']', '}', ' ', 'é', '\n']))
        )),
        4 => (0..count).map(|_| random_value(random, depth + 1)).collect(),
        _ => (0..count).map(|_| (random.char('a'..='c'), random_value(random, depth + 1))).collect(),
    }
}

/// `body.**.a=drop body.b.*=redact`, on a tree.
fn mask_tree(value: &mut Value, path: &str) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| mask_tree(item, path)),
        Value::Object(fields) => {
            fields.remove("a");
            for (name, field) in fields {
                if path == "b" { *field = json!("***") } else { mask_tree(field, &format!("{path}{name}")) }
            }
        }
        _ => {}
    }
}

#[test]
fn random_documents_are_masked_as_their_trees_would_be_and_damaged_ones_never_panic() {
    let (mut random, rules) = (fastrand::Rng::with_seed(8), "body.**.a=drop body.b.*=redact");
    for _ in 0..2000 {
        let mut tree = random_value(&mut random, 0);
        let sent = if random.bool() { format!("{tree:#}") } else { tree.to_string() };
        let masked = body(rules, &sent).unwrap();
        mask_tree(&mut tree, "");
        assert_eq!(serde_json::from_str::<Value>(&masked).unwrap(), tree, "{sent}");
        assert_eq!(body(rules, &masked).unwrap(), masked);

        let mut damaged = sent.into_bytes();
        let at = random.usize(..damaged.len());
        damaged[at] = *random.choice(b"\"\\,:[]{} 0\x0C").unwrap();
        if let Ok(masked) = body(rules, &damaged) {
            serde_json::from_str::<serde::de::IgnoredAny>(&masked).unwrap();
        }
    }
}

#[test]
fn a_hash_is_the_same_wherever_its_value_stands_and_is_not_hashed_again() {
    // The first case of RFC 4231.
    let hash = key().hash(b"Hi There");
    assert_eq!((&hash[..32], hash.len()), ("b0344c61d8db38535ca8afceaf0bf12b", 48));
    assert_eq!(key().hash(hash.as_bytes()), hash);
    let look_alike = format!("{}{}", &hash[..32], "0".repeat(16));
    assert_ne!(key().hash(look_alike.as_bytes()), look_alike);
    assert_ne!(HashKey::new(&[1; 16]).unwrap().hash(hash.as_bytes()), hash);
    assert!(HashKey::new(&[1; 15]).is_none());

    let masked = body("body.a=hash", r#"[{"a":"12"},{"a":12},{"a":"\u00312"}]"#).unwrap();
    assert_eq!(masked, json!(vec![json!({ "a": key().hash(b"12") }); 3]).to_string());
    assert_eq!(format!("{:?}", key()), "HashKey(..)");
}

#[test]
fn properties_are_masked_but_not_those_that_delivery_needs() {
    let rules = parse("property.KEYS=hash property.a=drop property.b=redact property.delay=drop").unwrap();
    let masker = Masker { rules: &rules, key: Some(&key()) };
    let wire = |text: &str| text.replace('=', "\u{1}").replace(';', "\u{2}");
    let masked = masker.properties(&wire("a=1;A=2;b=3;b=4;junk;KEYS=x  y;DELAY=2;delay=5;c=6")).unwrap();
    let (x, y) = (key().hash(b"x"), key().hash(b"y"));
    assert_eq!(masked, wire(&format!("b=***;b=***;KEYS={x} {y};DELAY=2;c=6;")));
    assert_eq!(masker.properties(&masked).unwrap(), masked);
    let many_keys = wire(&format!("KEYS={}", "k ".repeat(10_000)));
    assert_eq!(masker.properties(&many_keys), Err(MaskError::PropertiesTooLarge));
}

#[test]
fn a_rule_that_would_match_nothing_is_refused() {
    let long = format!("body{}=drop", ".*".repeat(100));
    for rules in [
        "body.a=hide",
        "body=drop",
        "json.a=drop",
        "body.$.a=drop",
        "body.a[0]=drop",
        "body.a..b=drop",
        "body.a*=drop",
        "body.**=drop",
        "property.=drop",
        "property.*=drop",
        "property.UNIQ_KEY=hash",
        &format!("{long} {}", long.replacen('*', "a", 1)),
    ] {
        assert!(parse(rules).is_err(), "{rules}");
    }
    assert!(parse("body.a=Hash").unwrap().needs_key());
}

#[test]
fn every_codec_is_inflated_within_its_bound_and_only_whole() {
    let plain = b"0123456789".repeat(5000);
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    lz4.write_all(&plain).unwrap();
    for (codec, packed) in [
        (0x300, miniz_oxide::deflate::compress_to_vec_zlib(&plain, 1)),
        (0x100, lz4.finish().unwrap()),
        (0x200, ruzstd::encoding::compress_to_vec(&plain[..], ruzstd::encoding::CompressionLevel::Fastest)),
    ] {
        assert_eq!(inflate(&packed, codec, plain.len()).unwrap(), plain);
        assert_eq!(inflate(&packed, codec, plain.len() - 1), Err(MaskError::TooLarge));
        for broken in [&packed[..packed.len() / 2], &[&packed[..], b"trailing text"].concat(), &plain] {
            assert_eq!(inflate(broken, codec, BYTES_MAX), Err(MaskError::NotInflatable), "{codec:x}");
        }
        assert_eq!(inflate(&packed, 0x400, BYTES_MAX), Err(MaskError::NotInflatable));
    }
}
