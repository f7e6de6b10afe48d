//! Which messages a subscription wants.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    All,
    /// Sorted hashes. Two tags can share a hash, so clients compare the text again.
    Tags(Box<[i32]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    #[error("only tag filters are supported; subscribe by tag instead of by SQL92")]
    Unsupported,
    #[error("the tag expression names no tag; use * or TagA || TagB")]
    NoTag,
}

impl Filter {
    /// `kind` is RocketMQ's expression type, where empty means `TAG`.
    pub fn parse(kind: &str, expression: &str) -> Result<Self, FilterError> {
        if !matches!(kind, "" | "TAG") {
            return Err(FilterError::Unsupported);
        }
        // Java's trim, so that our tags are the client's.
        let trim = |text| str::trim_matches(text, |character| character <= ' ');
        if matches!(trim(expression), "" | "*") {
            return Ok(Self::All);
        }
        let tags = expression.split("||").map(trim).filter(|tag| !tag.is_empty());
        let mut hashes: Vec<_> = tags.map(rmq_wire::tag::hash).collect();
        hashes.sort_unstable();
        hashes.dedup();
        if hashes.is_empty() { Err(FilterError::NoTag) } else { Ok(Self::Tags(hashes.into())) }
    }

    pub fn matches(&self, tag_hash: i32) -> bool {
        match self {
            Self::All => true,
            Self::Tags(hashes) => hashes.binary_search(&tag_hash).is_ok(),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::All => 0,
            Self::Tags(hashes) => size_of_val(&**hashes),
        }
    }
}

#[test]
fn tag_expressions_read_as_clients_write_them() {
    let filter = Filter::parse("TAG", " A||订单 || ").unwrap();
    let matches = |tag| filter.matches(rmq_wire::tag::hash(tag));
    assert_eq!([matches("A"), matches("订单"), matches("B"), matches("")], [true, true, false, false]);
    assert_eq!(Filter::parse("", ""), Ok(Filter::All));
    assert_eq!(Filter::parse("TAG", "||"), Err(FilterError::NoTag));
    assert_eq!(Filter::parse("SQL92", "a > 1"), Err(FilterError::Unsupported));
}
