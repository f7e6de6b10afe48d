//! Which messages a subscription wants.

mod sql;
mod tags;

use std::fmt;
use std::sync::Arc;

use rmq_wire::message::property;
pub use sql::{Sql, SqlError};
pub use tags::Tags;

/// RocketMQ's name for the kind of expression that is not a list of tags.
pub const SQL92: &str = "SQL92";

/// As much as a group may keep. Parsing takes ten times a text's size, and does not yield.
const TAG_TEXT_BYTES_MAX: usize = 2 << 20;

/// A clone costs nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Filter {
    All,
    Tags(Arc<Tags>),
    Sql(Arc<Sql>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    #[error("this kind of filter is not supported; subscribe by TAG or by SQL92")]
    Unsupported,
    #[error("the tag expression names no tag; use * or TagA || TagB")]
    NoTag,
    #[error("a tag expression may have {TAG_TEXT_BYTES_MAX} bytes; subscribe to fewer tags")]
    TooManyTags,
    #[error(
        "SQL92 filters are turned off on this broker; set enablePropertyFilter=true, or subscribe by tag"
    )]
    SqlDisabled,
    #[error(transparent)]
    Sql(#[from] SqlError),
}

impl Filter {
    /// `kind` is RocketMQ's expression type, where empty means `TAG`.
    pub fn parse(kind: &str, expression: &str) -> Result<Self, FilterError> {
        if kind == SQL92 {
            return Ok(Self::Sql(Sql::parse(expression)?.into()));
        }
        if !matches!(kind, "" | "TAG") {
            return Err(FilterError::Unsupported);
        }
        if matches!(trim(expression), "" | "*") {
            return Ok(Self::All);
        }
        if expression.len() > TAG_TEXT_BYTES_MAX {
            return Err(FilterError::TooManyTags);
        }
        Ok(Self::Tags(Tags::parse(expression).ok_or(FilterError::NoTag)?.into()))
    }

    /// What an index can tell: a message that fails this is not wanted. Two tags can share a hash.
    pub fn matches(&self, tag_hash: i32) -> bool {
        match self {
            Self::All | Self::Sql(_) => true,
            Self::Tags(tags) => tags.has_hash(tag_hash),
        }
    }

    /// Whether [`Filter::wants`] can refuse a message that [`Filter::matches`].
    pub fn needs_properties(&self) -> bool {
        !matches!(self, Self::All)
    }

    /// The exact answer, from a message's stored properties.
    pub fn wants(&self, properties: &str) -> bool {
        match self {
            Self::All => true,
            Self::Tags(tags) => property::pairs(properties)
                .filter(|&(name, _)| name == property::TAGS)
                .last()
                .is_some_and(|(_, tag)| tags.has(tag)),
            Self::Sql(sql) => sql.wants(properties),
        }
    }

    /// Where it lies, which its clones share.
    pub fn address(&self) -> Option<usize> {
        match self {
            Self::All => None,
            Self::Tags(tags) => Some(Arc::as_ptr(tags).addr()),
            Self::Sql(sql) => Some(Arc::as_ptr(sql).addr()),
        }
    }

    /// An equal one with a reference count of its own.
    pub fn copied(&self) -> Self {
        match self {
            Self::All => Self::All,
            Self::Tags(tags) => Self::Tags(Tags::clone(tags).into()),
            Self::Sql(sql) => Self::Sql(Sql::clone(sql).into()),
        }
    }

    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::All => 0,
            Self::Tags(tags) => tags.heap_bytes(),
            Self::Sql(sql) => sql.heap_bytes(),
        }
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::All => formatter.write_str("*"),
            Self::Tags(tags) => tags.fmt(formatter),
            Self::Sql(sql) => sql.fmt(formatter),
        }
    }
}

/// Java's trim, so that our tags are the client's.
fn trim(text: &str) -> &str {
    text.trim_matches(|character| character <= ' ')
}

#[test]
fn tag_expressions_read_as_clients_write_them() {
    let filter = Filter::parse("TAG", " A||订单 || ").unwrap();
    let matches = |tag| filter.matches(rmq_wire::tag::hash(tag));
    assert_eq!([matches("A"), matches("订单"), matches("B"), matches("")], [true, true, false, false]);
    assert_eq!(Filter::parse("TAG", "订单||A||A"), Ok(filter));
    assert_eq!(Filter::parse("", ""), Ok(Filter::All));
    assert_eq!(Filter::parse("TAG", "||"), Err(FilterError::NoTag));
    assert_eq!(Filter::parse("CLASS", "a > 1"), Err(FilterError::Unsupported));
}

#[test]
fn tags_that_share_a_hash_are_told_apart_by_their_text() {
    let filter = Filter::parse("TAG", "AaAa || BBBB || x").unwrap();
    assert!(filter.matches(rmq_wire::tag::hash("AaBB")));
    let wants = |tag| filter.wants(&format!("KEYS\u{1}x\u{2}TAGS\u{1}{tag}\u{2}"));
    assert_eq!(["AaAa", "BBBB", "x", "AaBB", ""].map(wants), [true, true, true, false, false]);
}
