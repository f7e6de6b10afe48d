//! W3C Trace Context: <https://www.w3.org/TR/trace-context/#traceparent-header>.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceParent {
    pub trace_id: u128,
    pub span_id: u64,
    pub flags: u8,
}

impl TraceParent {
    /// `None` for one that the standard says to ignore.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.trim_matches([' ', '\t']).split('-');
        let mut next = |digits: usize| {
            let is_hex = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let part = parts.next().filter(|part| part.len() == digits && part.bytes().all(is_hex))?;
            u128::from_str_radix(part, 16).ok()
        };
        let (version, trace_id, span_id, flags) = (next(2)?, next(32)?, next(16)? as u64, next(2)? as u8);
        // Later versions may add parts.
        let is_whole = version != 0xFF && (version > 0 || parts.next().is_none());
        (is_whole && trace_id != 0 && span_id != 0).then_some(Self { trace_id, span_id, flags })
    }
}

#[test]
fn only_a_valid_traceparent_is_taken() {
    let (trace, span) = ("4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7");
    let parent =
        TraceParent { trace_id: 0x4bf92f3577b34da6a3ce929d0e0e4736, span_id: 0xf067aa0ba902b7, flags: 1 };
    for text in [format!(" 00-{trace}-{span}-01\t"), format!("cc-{trace}-{span}-01-more")] {
        assert_eq!(TraceParent::parse(&text), Some(parent), "{text}");
    }
    for text in [
        format!("00-{trace}-{span}-01-more"),
        format!("ff-{trace}-{span}-01"),
        format!("00-{}-{span}-01", trace.to_uppercase()),
        format!("00-{:032}-{span}-01", 0),
        format!("00-{trace}-{:016}-01", 0),
        format!("00-{trace}-{span}-+1"),
        format!("00-{trace}-{span}"),
        String::new(),
    ] {
        assert_eq!(TraceParent::parse(&text), None, "{text}");
    }
}
