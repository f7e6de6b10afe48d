//! A tag expression: `TagA || TagB`.

use std::fmt;

use rmq_wire::tag;

/// Two are equal if they name the same tags, in any order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tags {
    /// Each tag's hash and where it ends in `text`, sorted.
    index: Box<[(i32, u32)]>,
    text: Box<str>,
}

impl Tags {
    /// `None` if it names no tag.
    pub(super) fn parse(expression: &str) -> Option<Self> {
        let tags = expression.split("||").map(super::trim).filter(|tag| !tag.is_empty());
        let tags: std::collections::BTreeSet<_> = tags.map(|tag| (tag::hash(tag), tag)).collect();
        let mut text = String::new();
        let place = |(hash, tag)| {
            text.push_str(tag);
            (hash, text.len() as u32)
        };
        let index: Box<[_]> = tags.into_iter().map(place).collect();
        (!index.is_empty()).then(|| Self { index, text: text.into() })
    }

    pub(super) fn has_hash(&self, hash: i32) -> bool {
        self.index.binary_search_by_key(&hash, |&(hash, _)| hash).is_ok()
    }

    pub(super) fn has(&self, tag: &str) -> bool {
        let wanted = tag::hash(tag);
        let first = self.index.partition_point(|&(hash, _)| hash < wanted);
        (first..self.index.len()).take_while(|&at| self.index[at].0 == wanted).any(|at| self.tag(at) == tag)
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.index) + self.text.len()
    }

    fn tag(&self, at: usize) -> &str {
        let start = at.checked_sub(1).map_or(0, |before| self.index[before].1);
        &self.text[start as usize..self.index[at].1 as usize]
    }
}

impl fmt::Display for Tags {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        (0..self.index.len())
            .try_for_each(|at| write!(formatter, "{}{}", if at == 0 { "" } else { " || " }, self.tag(at)))
    }
}
