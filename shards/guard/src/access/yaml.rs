//! YAML with every scalar kept as it was written, since a secret such as 012345678 must not become a number.

use std::collections::HashMap;
use std::rc::Rc;

use yaml_rust2::parser::{Event, Parser};
use yaml_rust2::scanner::TScalarStyle;

const DEPTH_MAX: usize = 16;

#[derive(Clone, Default)]
pub(super) struct Node {
    pub line: usize,
    value: Value,
}

#[derive(Clone, Default)]
enum Value {
    #[default]
    Null,
    Text(Rc<str>),
    List(Rc<[Node]>),
    /// Keys and values take turns.
    Map(Rc<[Node]>),
}

impl Node {
    /// An error names a line, and never quotes the text.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut parser, mut anchors) = (Parser::new_from_str(text), HashMap::new());
        let (mut open, mut items): (Vec<(usize, usize, Vec<Node>)>, _) = (Vec::new(), Vec::new());
        loop {
            let (event, mark) = (parser.next_token())
                .map_err(|error| format!("line {}: this is not YAML; check it", error.marker().line()))?;
            let (line, is_map) = (mark.line(), event == Event::MappingEnd);
            let (anchor, node) = match event {
                Event::StreamEnd if items.len() <= 1 => return Ok(items.pop().unwrap_or_default()),
                Event::StreamEnd => return Err(format!("line {}: keep to one document", items[1].line)),
                Event::SequenceStart(..) | Event::MappingStart(..) if open.len() == DEPTH_MAX => {
                    return Err(format!("line {line}: this is nested too deeply"));
                }
                Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                    open.push((anchor, line, std::mem::take(&mut items)));
                    continue;
                }
                Event::SequenceEnd | Event::MappingEnd => {
                    let (anchor, line, outer) = open.pop().expect("the parser ends only what it began");
                    let inner = std::mem::replace(&mut items, outer).into();
                    (
                        anchor,
                        Self { line, value: if is_map { Value::Map(inner) } else { Value::List(inner) } },
                    )
                }
                Event::Scalar(text, TScalarStyle::Plain, anchor, _)
                    if matches!(&*text, "" | "~" | "null") =>
                {
                    (anchor, Self { line, value: Value::Null })
                }
                Event::Scalar(text, _, anchor, _) => (anchor, Self { line, value: Value::Text(text.into()) }),
                Event::Alias(anchor) => (0, anchors.get(&anchor).cloned().unwrap_or_default()),
                _ => continue,
            };
            anchors.insert(anchor, node.clone());
            items.push(node);
        }
    }

    pub fn fault<T>(&self, text: impl std::fmt::Display) -> Result<T, String> {
        Err(format!("line {}: {text}", self.line))
    }

    /// Nothing reads as empty, here and below.
    pub fn text(&self) -> Result<&str, String> {
        match &self.value {
            Value::Null => Ok(""),
            Value::Text(text) => Ok(text),
            _ => self.fault("give one value here"),
        }
    }

    pub fn list(&self) -> Result<&[Self], String> {
        match &self.value {
            Value::Null => Ok(&[]),
            Value::List(items) => Ok(items),
            _ => self.fault("give a list here, with a - before each item"),
        }
    }

    /// The value of each of `keys`, in any letter case. Another key is refused, since it may be a misspelt denial.
    pub fn fields<const N: usize>(&self, keys: [&str; N]) -> Result<[Self; N], String> {
        let pairs = match &self.value {
            Value::Null => &[],
            Value::Map(items) => items.as_chunks().0,
            _ => return self.fault(format_args!("give the keys {} here", keys.join(", "))),
        };
        let mut values = [const { None }; N];
        for [key, value] in pairs {
            let name = key.text()?;
            let Some(place) = keys.iter().position(|known| known.eq_ignore_ascii_case(name)) else {
                return key.fault(format_args!("this key is not one of {}", keys.join(", ")));
            };
            if values[place].replace(Self { line: key.line, ..value.clone() }).is_some() {
                return key.fault(format_args!("{} comes twice; keep one", keys[place]));
            }
        }
        Ok(values.map(|value| value.unwrap_or(Self { line: self.line, value: Value::Null })))
    }
}
