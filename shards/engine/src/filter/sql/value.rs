//! Values, and how two of different types are compared. A property is text, and takes the type of what it meets.

use std::cmp::Ordering;

use super::Node;

#[derive(Clone, Copy, Debug)]
pub(super) enum Value<'a> {
    /// A missing property, or the "unknown" of three-valued logic.
    Null,
    Bool(bool),
    Int(i32),
    Long(i64),
    Double(f64),
    Text(&'a str),
}

/// Text could not be read as the type that it met. The message is then not wanted, whatever the rest says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mismatch;

impl<'a> Value<'a> {
    pub fn of_constant(node: &'a Node) -> Option<Self> {
        Some(match *node {
            Node::Null => Self::Null,
            Node::Bool(value) => Self::Bool(value),
            Node::Int(value) => Self::Int(value),
            Node::Long(value) => Self::Long(value),
            Node::Double(bits) => Self::Double(f64::from_bits(bits)),
            Node::Text(ref text) => Self::Text(text),
            _ => return None,
        })
    }

    /// Text has no negative, even if it reads as a number.
    pub fn negated(self) -> Self {
        match self {
            Self::Int(value) => Self::Int(value.wrapping_neg()),
            Self::Long(value) => Self::Long(value.wrapping_neg()),
            Self::Double(value) => Self::Double(-value),
            _ => Self::Null,
        }
    }
}

/// Neither may be null.
pub(super) fn equal(left: Value, right: Value) -> Result<bool, Mismatch> {
    match (left, right) {
        (Value::Text(left), Value::Text(right)) => Ok(left == right),
        (Value::Bool(left), Value::Bool(right)) => Ok(left == right),
        (Value::Text(left), Value::Bool(right)) => Ok(left.eq_ignore_ascii_case("true") == right),
        (Value::Bool(_), Value::Text(_)) => Err(Mismatch),
        (Value::Bool(_), _) | (_, Value::Bool(_)) => Ok(false),
        _ => compare(left, right).map(Ordering::is_eq),
    }
}

/// Compares as numbers, in Java's order: -0.0 is below 0.0, and NaN above all.
pub(super) fn compare(left: Value, right: Value) -> Result<Ordering, Mismatch> {
    let double = |value| match value {
        Value::Int(value) => Ok(f64::from(value)),
        Value::Long(value) => Ok(value as f64),
        Value::Double(value) => Ok(value),
        _ => Err(Mismatch),
    };
    Ok(match (as_number(left, right)?, as_number(right, left)?) {
        (Value::Long(left), Value::Long(right)) => left.cmp(&right),
        // A double holds every `Int` exactly, and rounds no `Long` across one.
        (left, right) => double(left)?.total_cmp(&double(right)?),
    })
}

fn as_number<'a>(value: Value<'a>, other: Value) -> Result<Value<'a>, Mismatch> {
    let Value::Text(text) = value else { return Ok(value) };
    match other {
        Value::Int(_) => text.parse().ok().map(Value::Int),
        Value::Long(_) => text.parse().ok().map(Value::Long),
        _ => java_double(text).map(Value::Double),
    }
    .ok_or(Mismatch)
}

/// `Double.valueOf`, without its hexadecimal form.
fn java_double(text: &str) -> Option<f64> {
    let text = crate::filter::trim(text);
    match text.strip_prefix(['+', '-']).unwrap_or(text) {
        // The sign of `f64::NAN` is not specified, and it decides the order.
        "NaN" => Some(f64::NAN.copysign(1.0)),
        "Infinity" => text.parse().ok(),
        digits if digits.starts_with(|first: char| first == '.' || first.is_ascii_digit()) => {
            text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text).parse().ok()
        }
        _ => None,
    }
}
