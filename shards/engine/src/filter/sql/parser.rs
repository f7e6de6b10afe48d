//! From the loosest binding to the tightest: `OR`; `AND`; `=`, `<>` and `IS`; the other comparisons; `NOT` and signs.
//! So, unlike in a database, `NOT a = 1` means `(NOT a) = 1`.

use std::collections::BTreeMap;

use super::error::{Fault, Problem};
use super::lexer::{Lexer, Token};
use super::value::{Value, compare};
use super::{COMPARISONS_MAX, NESTING_MAX, Node, NodeId, Sql, SqlError, TEXT_BYTES_MAX};

/// A part of the expression that has been parsed.
#[derive(Clone, Copy)]
struct Part {
    id: NodeId,
    /// The byte at which it starts.
    at: usize,
    /// Of its tree. A chain such as `a = b = c` is deep without any brackets.
    height: usize,
}

type Parsed = Result<Part, Fault>;

struct Parser<'a> {
    lexer: Lexer<'a>,
    token: Token<'a>,
    at: usize,
    nodes: Vec<Node>,
    slots: BTreeMap<&'a str, u32>,
    nesting: usize,
    comparison_count: usize,
}

impl Sql {
    pub(crate) fn parse(text: &str) -> Result<Self, SqlError> {
        let mut parser = Parser {
            lexer: Lexer::new(text),
            token: Token::End,
            at: 0,
            nodes: Vec::new(),
            slots: BTreeMap::new(),
            nesting: 0,
            comparison_count: 0,
        };
        parser.whole(text).map_err(|fault| SqlError::new(text, fault))?;
        let names = parser.slots.into_iter().map(|(name, slot)| (name.into(), slot)).collect();
        Ok(Self { nodes: parser.nodes.into(), names, text: text.into() })
    }
}

impl Parser<'_> {
    fn whole(&mut self, text: &str) -> Parsed {
        if text.len() > TEXT_BYTES_MAX {
            return Err(Fault(Problem::TooLong, TEXT_BYTES_MAX));
        }
        self.advance()?;
        let whole = self.any()?;
        if self.token != Token::End && !text[self.at..].starts_with("--") {
            return Err(Fault(Problem::ExpectedEnd, self.at));
        }
        self.condition(whole)
    }

    fn any(&mut self) -> Parsed {
        self.chain(Token::Or, Self::all, Node::Or)
    }

    fn all(&mut self) -> Parsed {
        self.chain(Token::And, Self::equality, Node::And)
    }

    /// However long, a chain is one node.
    fn chain(
        &mut self,
        link: Token,
        operand: fn(&mut Self) -> Parsed,
        node: fn(Box<[NodeId]>) -> Node,
    ) -> Parsed {
        let first = operand(self)?;
        if self.token != link {
            return Ok(first);
        }
        let mut operands = vec![self.condition(first)?];
        while self.take(link)? {
            let next = operand(self)?;
            operands.push(self.condition(next)?);
        }
        self.add(node(operands.iter().map(|part| part.id).collect()), first.at, &operands)
    }

    fn equality(&mut self) -> Parsed {
        let mut left = self.comparison()?;
        while let operator @ (Token::Equal | Token::NotEqual | Token::Is) = self.token {
            self.take_comparison()?;
            let (right, negated) = if operator == Token::Is {
                let (at, negated) = (self.at, self.take(Token::Not)?);
                self.expect(Token::Null, Problem::ExpectedNull)?;
                (self.add(Node::Null, at, &[])?, negated)
            } else {
                let right = self.comparison()?;
                self.check_equatable(left, right)?;
                (right, operator == Token::NotEqual)
            };
            left = self.add(Node::Equal(left.id, right.id), left.at, &[left, right])?;
            if negated {
                left = self.add(Node::Not(left.id), left.at, &[left])?;
            }
        }
        Ok(left)
    }

    fn comparison(&mut self) -> Parsed {
        let mut left = self.unary()?;
        loop {
            let negated = self.take(Token::Not)?;
            left = match self.token {
                Token::Compare(order) if !negated => {
                    self.take_comparison()?;
                    let operands = [self.ordered(left)?, self.ordered_operand()?];
                    self.add(Node::Compare(left.id, order, operands[1].id), left.at, &operands)
                }
                Token::Search(place) => {
                    self.take_comparison()?;
                    let needle = self.string()?;
                    self.add(Node::Search { value: left.id, place, needle, negated }, left.at, &[left])
                }
                Token::Between => self.between(left, negated),
                Token::In => self.list(left, negated),
                _ if negated => Err(Fault(Problem::ExpectedNegatable, self.at)),
                _ => return Ok(left),
            }?;
        }
    }

    fn between(&mut self, value: Part, negated: bool) -> Parsed {
        self.take_comparison()?;
        let (value, low) = (self.ordered(value)?, self.ordered_operand()?);
        self.expect(Token::And, Problem::ExpectedAnd)?;
        let high = self.ordered_operand()?;
        let bounds = self.constant(low).zip(self.constant(high));
        if !negated && bounds.is_some_and(|(low, high)| compare(low, high).is_ok_and(|order| order.is_gt())) {
            return Err(Fault(Problem::EmptyRange, low.at));
        }
        self.add(
            Node::Between { value: value.id, low: low.id, high: high.id, negated },
            value.at,
            &[value, low, high],
        )
    }

    fn list(&mut self, value: Part, negated: bool) -> Parsed {
        if !matches!(self.node(value), Node::Property(_)) {
            return Err(Fault(Problem::NotProperty, value.at));
        }
        self.take_comparison()?;
        self.expect(Token::Open, Problem::ExpectedOpen)?;
        let mut list = vec![self.string()?];
        while self.take(Token::Comma)? {
            list.push(self.string()?);
        }
        self.expect(Token::Close, Problem::ExpectedClose)?;
        list.sort_unstable();
        list.dedup();
        self.add(Node::In { value: value.id, list: list.into(), negated }, value.at, &[value])
    }

    /// All recursion passes through here.
    fn unary(&mut self) -> Parsed {
        let (prefix, at) = (self.token, self.at);
        if !matches!(prefix, Token::Open | Token::Plus | Token::Minus | Token::Not) {
            return self.leaf();
        }
        if self.nesting == NESTING_MAX {
            return Err(Fault(Problem::TooDeep, at));
        }
        self.advance()?;
        self.nesting += 1;
        let inner = if prefix == Token::Open { self.any() } else { self.unary() }?;
        self.nesting -= 1;
        match prefix {
            Token::Minus => self.add(Node::Negate(inner.id), at, &[inner]),
            Token::Not => self.condition(inner).and_then(|inner| self.add(Node::Not(inner.id), at, &[inner])),
            Token::Open => self.expect(Token::Close, Problem::ExpectedClose).map(|()| Part { at, ..inner }),
            _ => Ok(Part { at, ..inner }),
        }
    }

    fn leaf(&mut self) -> Parsed {
        let at = self.at;
        let node = match self.token {
            Token::Name(name) => {
                let next_slot = self.slots.len() as u32;
                Node::Property(*self.slots.entry(name).or_insert(next_slot))
            }
            Token::Text(quoted) => Node::Text(unquote(quoted)),
            Token::Integer(value) => i32::try_from(value).map_or(Node::Long(value), Node::Int),
            Token::Double(value) => Node::Double(value.to_bits()),
            Token::Bool(value) => Node::Bool(value),
            Token::Null => Node::Null,
            _ => return Err(Fault(Problem::ExpectedValue, at)),
        };
        self.advance()?;
        self.add(node, at, &[])
    }

    fn string(&mut self) -> Result<Box<str>, Fault> {
        let Token::Text(quoted) = self.token else { return Err(Fault(Problem::ExpectedString, self.at)) };
        self.advance().map(|()| unquote(quoted))
    }

    fn condition(&mut self, part: Part) -> Parsed {
        match self.node(part) {
            Node::Property(_) => self.add(Node::AsCondition(part.id), part.at, &[part]),
            Node::Int(_) | Node::Long(_) | Node::Double(_) | Node::Text(_) | Node::Negate(_) => {
                Err(Fault(Problem::NotCondition, part.at))
            }
            _ => Ok(part),
        }
    }

    fn ordered(&self, part: Part) -> Parsed {
        match self.node(part) {
            Node::Int(_) | Node::Long(_) | Node::Double(_) | Node::Property(_) | Node::Negate(_) => Ok(part),
            _ => Err(Fault(Problem::NotOrdered, part.at)),
        }
    }

    fn ordered_operand(&mut self) -> Parsed {
        self.unary().and_then(|part| self.ordered(part))
    }

    fn check_equatable(&self, left: Part, right: Part) -> Result<(), Fault> {
        match (self.constant(left), self.constant(right)) {
            (Some(Value::Null), _) => Err(Fault(Problem::EqualsNull, left.at)),
            (_, Some(Value::Null)) => Err(Fault(Problem::EqualsNull, right.at)),
            (Some(Value::Bool(_)), Some(other)) if !matches!(other, Value::Bool(_)) => {
                Err(Fault(Problem::MixedConstants, right.at))
            }
            _ => Ok(()),
        }
    }

    fn node(&self, part: Part) -> &Node {
        &self.nodes[part.id as usize]
    }

    fn constant(&self, part: Part) -> Option<Value<'_>> {
        Value::of_constant(self.node(part))
    }

    fn add(&mut self, node: Node, at: usize, operands: &[Part]) -> Parsed {
        let height = operands.iter().map(|operand| operand.height + 1).max().unwrap_or(0);
        if height > NESTING_MAX {
            return Err(Fault(Problem::TooDeep, at));
        }
        self.nodes.push(node);
        Ok(Part { id: self.nodes.len() as NodeId - 1, at, height })
    }

    fn advance(&mut self) -> Result<(), Fault> {
        (self.token, self.at) = self.lexer.next()?;
        Ok(())
    }

    fn take(&mut self, token: Token) -> Result<bool, Fault> {
        if self.token == token { self.advance().map(|()| true) } else { Ok(false) }
    }

    fn take_comparison(&mut self) -> Result<(), Fault> {
        self.comparison_count += 1;
        if self.comparison_count > COMPARISONS_MAX {
            Err(Fault(Problem::TooManyComparisons, self.at))
        } else {
            self.advance()
        }
    }

    fn expect(&mut self, token: Token, problem: Problem) -> Result<(), Fault> {
        if self.take(token)? { Ok(()) } else { Err(Fault(problem, self.at)) }
    }
}

fn unquote(quoted: &str) -> Box<str> {
    quoted.replace("''", "'").into()
}
