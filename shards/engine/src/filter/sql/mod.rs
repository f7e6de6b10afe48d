//! SQL92 filters: conditions on a message's properties, with RocketMQ's grammar and its rules of evaluation.
//!
//! Parsing and evaluating recurse no deeper than [`NESTING_MAX`], and a tree is one flat list, so dropping it does not recurse.

mod error;
mod evaluate;
mod lexer;
mod parser;
#[cfg(test)]
mod tests;
mod value;

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

pub use error::SqlError;

const TEXT_BYTES_MAX: usize = 64 << 10;
/// A comparison may read all of a message's properties, so this bounds the time that one message takes.
const COMPARISONS_MAX: usize = 1000;
const NESTING_MAX: usize = 100;
/// About what an allocation costs beside its bytes.
const ALLOCATION_BYTES: usize = 16;

/// Two are equal if they differ only in spacing, comments or the case of keywords.
#[derive(Clone, Debug)]
pub struct Sql {
    /// Each follows its operands, so the last is the whole condition.
    nodes: Box<[Node]>,
    /// The properties that it reads, sorted, each with its slot.
    names: Box<[(Box<str>, u32)]>,
    text: Box<str>,
}

/// A place in [`Sql::nodes`].
type NodeId = u32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Node {
    Null,
    Bool(bool),
    Int(i32),
    Long(i64),
    /// Its bits.
    Double(u64),
    Text(Box<str>),
    /// Its slot.
    Property(u32),
    Negate(NodeId),
    /// A bare property where a condition is needed. It is text, so it is never true.
    AsCondition(NodeId),
    Not(NodeId),
    And(Box<[NodeId]>),
    Or(Box<[NodeId]>),
    Equal(NodeId, NodeId),
    Compare(NodeId, Order, NodeId),
    Between {
        value: NodeId,
        low: NodeId,
        high: NodeId,
        negated: bool,
    },
    /// The list is sorted.
    In {
        value: NodeId,
        list: Box<[Box<str>]>,
        negated: bool,
    },
    Search {
        value: NodeId,
        place: Place,
        needle: Box<str>,
        negated: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Order {
    Less,
    AtMost,
    AtLeast,
    Greater,
}

impl Order {
    fn holds(self, ordering: Ordering) -> bool {
        match self {
            Self::Less => ordering.is_lt(),
            Self::AtMost => ordering.is_le(),
            Self::AtLeast => ordering.is_ge(),
            Self::Greater => ordering.is_gt(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Place {
    Start,
    Anywhere,
    End,
}

impl Sql {
    pub(super) fn heap_bytes(&self) -> usize {
        let text = |text: &str| text.len() + ALLOCATION_BYTES;
        let beyond_node = |node: &Node| match node {
            Node::Text(own) | Node::Search { needle: own, .. } => text(own),
            Node::And(operands) | Node::Or(operands) => size_of_val(&**operands) + ALLOCATION_BYTES,
            Node::In { list, .. } => list.iter().map(|item| size_of_val(item) + text(item)).sum(),
            _ => 0,
        };
        let nodes: usize = self.nodes.iter().map(|node| size_of_val(node) + beyond_node(node)).sum();
        let names: usize = self.names.iter().map(|name| size_of_val(name) + text(&name.0)).sum();
        size_of::<Self>() + nodes + names + text(&self.text)
    }
}

impl PartialEq for Sql {
    fn eq(&self, other: &Self) -> bool {
        (&self.nodes, &self.names) == (&other.nodes, &other.names)
    }
}

impl Eq for Sql {}

impl Hash for Sql {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.nodes, &self.names).hash(state);
    }
}

impl fmt::Display for Sql {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}
