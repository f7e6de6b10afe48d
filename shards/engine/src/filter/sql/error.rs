use std::fmt;

use super::{COMPARISONS_MAX, NESTING_MAX, TEXT_BYTES_MAX};

const EXCERPT_BYTES: usize = 16;

/// What is wrong with an expression, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SqlError {
    pub(super) problem: Problem,
    /// Counted from 1.
    pub(super) character: u32,
    /// The text from there on.
    excerpt: [u8; EXCERPT_BYTES],
    excerpt_bytes: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Problem {
    #[error("it is longer than {TEXT_BYTES_MAX} bytes; shorten it")]
    TooLong,
    #[error("it has more than {COMPARISONS_MAX} comparisons; use IN for a list of values")]
    TooManyComparisons,
    #[error("it is nested more than {NESTING_MAX} deep; flatten it")]
    TooDeep,
    #[error(
        "this character has no meaning; use AND, OR, <> and 'single quotes', and names of letters, digits, _ and $"
    )]
    Character,
    #[error("this string has no closing quote; a quote inside a string is written ''")]
    OpenString,
    #[error("this comment has no closing */")]
    OpenComment,
    #[error("this number is too large")]
    HugeNumber,
    #[error("expected a property, a number, a 'string', TRUE, FALSE or (")]
    ExpectedValue,
    #[error("expected a 'string'")]
    ExpectedString,
    #[error("expected (")]
    ExpectedOpen,
    #[error("expected )")]
    ExpectedClose,
    #[error("expected the AND of BETWEEN")]
    ExpectedAnd,
    #[error("expected NULL or NOT NULL after IS")]
    ExpectedNull,
    #[error("expected IN, BETWEEN, CONTAINS, STARTSWITH or ENDSWITH after NOT")]
    ExpectedNegatable,
    #[error(
        "expected AND, OR, a comparison or the end; text is matched with =, IN, CONTAINS, STARTSWITH and ENDSWITH"
    )]
    ExpectedEnd,
    #[error("this is a value where a condition is needed; compare it with something")]
    NotCondition,
    #[error("only numbers and properties have an order; to negate a comparison, write NOT (a > 1)")]
    NotOrdered,
    #[error("only a property can stand before IN")]
    NotProperty,
    #[error("nothing equals NULL; use IS NULL or IS NOT NULL")]
    EqualsNull,
    #[error("TRUE and FALSE cannot be compared with a number or a string")]
    MixedConstants,
    #[error("the bounds of BETWEEN are the wrong way round; put the lower first")]
    EmptyRange,
}

/// A problem, and the byte at which it starts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fault(pub Problem, pub usize);

impl SqlError {
    pub(super) fn new(text: &str, Fault(problem, at): Fault) -> Self {
        let (before, rest) = text.split_at(text.floor_char_boundary(at));
        let shown = &rest.as_bytes()[..rest.floor_char_boundary(EXCERPT_BYTES)];
        let mut excerpt = [0; EXCERPT_BYTES];
        excerpt[..shown.len()].copy_from_slice(shown);
        Self {
            problem,
            character: before.chars().count() as u32 + 1,
            excerpt,
            excerpt_bytes: shown.len() as u8,
        }
    }
}

impl fmt::Display for SqlError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { problem, character, .. } = self;
        match String::from_utf8_lossy(&self.excerpt[..self.excerpt_bytes.into()]) {
            text if text.is_empty() => write!(formatter, "the SQL92 filter ends too soon: {problem}"),
            text => {
                write!(formatter, "the SQL92 filter is wrong at character {character}, {text:?}: {problem}")
            }
        }
    }
}

impl std::error::Error for SqlError {}
