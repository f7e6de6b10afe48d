//! Masking rules as lines of `target=action`, a body, and properties.

use std::sync::LazyLock;

use rmq_guard::mask::{HashKey, Masker, Rules, inflate};
use serde_json::Value;

use crate::input::{cut, join, properties, text};

const BYTES_MAX: usize = 1 << 20;
static KEY: LazyLock<HashKey> = LazyLock::new(|| HashKey::new(&[7; 32]).unwrap());

pub fn play(input: &[u8]) -> bool {
    let (rules, rest) = cut(input);
    let (body, properties) = cut(rest);
    let rules = text(rules);
    let rules = rules.lines().filter_map(|line| line.split_once('='));
    let rules = rules.map(|(target, action)| (format!("mask.{target}"), action.into()));
    // One rule always holds, so that there is something to look for.
    let rules = rules.chain([("mask.body.secret".into(), "drop".into())]);
    let Ok(rules) = &Rules::parse(&rules.collect()) else { return false };
    let masker = Masker { rules, key: Some(&KEY) };
    if let Ok(masked) = masker.properties(&text(properties)) {
        assert_eq!(masker.properties(&masked).as_ref(), Ok(&masked));
    }
    let codec = match body.first() {
        Some(0x78) => Some(0x300),
        Some(0x04) => Some(0x100),
        Some(0x28) => Some(0x200),
        _ => None,
    };
    let Ok(body) = codec.map_or(Ok(body.to_vec()), |codec| inflate(body, codec, BYTES_MAX)) else {
        return false;
    };
    let Ok(masked) = masker.body(&body, BYTES_MAX) else { return false };
    assert_eq!(masker.body(&masked, BYTES_MAX).as_ref(), Ok(&masked));
    if serde_json::from_slice::<Value>(&body).is_ok() {
        assert_eq!(serde_json::from_slice::<Value>(&masked).unwrap().get("secret"), None);
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let rules =
        "body.card.*=redact\nbody.**.mail=hash\nproperty.KEYS=hash\nproperty.own=drop\nproperty.TAGS=redact";
    let nested =
        r#"[{"secret":1, "card":{"no":[1,{}],"é":null}, "a":"{\"mail\":\"x\\u0041\"}","b.mail":2e3}]"#;
    let bodies = [
        nested.into(),
        br#" {"Secret ":true,"secret":"}","mail":{}} "#.into(),
        miniz_oxide::deflate::compress_to_vec_zlib(nested.as_bytes(), 1),
        // `{}` in LZ4 and in zstd.
        b"\x04\x22\x4d\x18\x60\x40\x82\x02\0\0\x80{}\0\0\0\0".into(),
        b"\x28\xb5\x2f\xfd\x20\x02\x11\0\0{}".to_vec(),
    ];
    Vec::from(bodies.map(|body| join([rules.into(), body, properties("KEYS=a b;own=1;TAGS=t;x=y").into()])))
}
