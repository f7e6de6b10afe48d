use rmq_wire::message::property;

use super::value::{Mismatch, Value, compare, equal};
use super::{Node, NodeId, Order, Place, Sql};

/// Filters that read no more properties than this allocate nothing for a message.
const USUAL_NAMES_MAX: usize = 8;

/// `None` is unknown.
type Truth = Result<Option<bool>, Mismatch>;

impl Sql {
    pub(crate) fn wants(&self, properties: &str) -> bool {
        self.evaluate(properties) == Ok(Some(true))
    }

    pub(super) fn evaluate(&self, properties: &str) -> Truth {
        let (mut usual, mut many) = ([None; USUAL_NAMES_MAX], Vec::new());
        let slots = if self.names.len() <= USUAL_NAMES_MAX {
            &mut usual[..]
        } else {
            many.resize(self.names.len(), None);
            &mut many[..]
        };
        for (name, value) in property::pairs(properties) {
            if let Ok(found) = self.names.binary_search_by(|(known, _)| (**known).cmp(name)) {
                slots[self.names[found].1 as usize] = Some(value);
            }
        }
        Evaluation { nodes: &self.nodes, slots }.truth(self.nodes.len() as NodeId - 1)
    }
}

struct Evaluation<'a> {
    nodes: &'a [Node],
    slots: &'a [Option<&'a str>],
}

impl<'a> Evaluation<'a> {
    fn value(&self, id: NodeId) -> Result<Value<'a>, Mismatch> {
        let node = &self.nodes[id as usize];
        match (node, Value::of_constant(node)) {
            (_, Some(constant)) => Ok(constant),
            (&Node::Property(slot), _) => Ok(self.slots[slot as usize].map_or(Value::Null, Value::Text)),
            (&Node::Negate(operand), _) => self.value(operand).map(Value::negated),
            _ => Ok(self.truth(id)?.map_or(Value::Null, Value::Bool)),
        }
    }

    fn truth(&self, id: NodeId) -> Truth {
        Ok(match self.nodes[id as usize] {
            Node::Bool(value) => Some(value),
            Node::AsCondition(operand) => self.text(operand)?.map(|_| false),
            Node::Not(operand) => self.truth(operand)?.map(|value| !value),
            Node::And(ref operands) => first_that_is(false, operands.iter().map(|&id| self.truth(id)))?,
            Node::Or(ref operands) => first_that_is(true, operands.iter().map(|&id| self.truth(id)))?,
            Node::Equal(left, right) => match (self.value(left)?, self.value(right)?) {
                // `IS NULL` is this comparison too, which is why it is lopsided.
                (Value::Null, Value::Null) => Some(true),
                (Value::Null, _) => None,
                (_, Value::Null) => Some(false),
                (left, right) => Some(equal(left, right)?),
            },
            Node::Compare(left, order, right) => self.compare(self.value(left)?, order, right)?,
            Node::Between { value, low, high, negated } => {
                let orders =
                    if negated { [Order::Less, Order::Greater] } else { [Order::AtLeast, Order::AtMost] };
                let value = self.value(value)?;
                let sides = orders.into_iter().zip([low, high]);
                first_that_is(negated, sides.map(|(order, bound)| self.compare(value, order, bound)))?
            }
            Node::In { value, ref list, negated } => self
                .text(value)?
                .map(|text| list.binary_search_by(|item| (**item).cmp(text)).is_ok() != negated),
            // Never unknown: with no text, or nothing to look for, it is false even when negated.
            Node::Search { value, place, ref needle, negated } => Some(
                !needle.is_empty()
                    && self.text(value)?.is_some_and(|text| has(text, place, needle) != negated),
            ),
            // The parser lets no other value stand as a condition.
            _ => None,
        })
    }

    fn text(&self, id: NodeId) -> Result<Option<&'a str>, Mismatch> {
        Ok(if let Value::Text(text) = self.value(id)? { Some(text) } else { None })
    }

    fn compare(&self, left: Value, order: Order, right: NodeId) -> Truth {
        if matches!(left, Value::Null) {
            return Ok(None);
        }
        Ok(match self.value(right)? {
            Value::Null => None,
            right => Some(order.holds(compare(left, right)?)),
        })
    }
}

/// `OR` if `decisive` is true, and `AND` if it is false. What follows the deciding operand is not evaluated.
fn first_that_is(decisive: bool, operands: impl Iterator<Item = Truth>) -> Truth {
    let mut otherwise = Some(!decisive);
    for operand in operands {
        match operand? {
            Some(value) if value == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => otherwise = None,
        }
    }
    Ok(otherwise)
}

fn has(text: &str, place: Place, needle: &str) -> bool {
    match place {
        Place::Start => text.starts_with(needle),
        Place::Anywhere => text.contains(needle),
        Place::End => text.ends_with(needle),
    }
}
