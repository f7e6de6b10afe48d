//! An expression, as SQL92 and as tags, and a message's properties.

use rmq_engine::filter::{Filter, SQL92};
use rmq_wire::message::property;

use crate::input::{cut, join, properties, text};

pub fn play(input: &[u8]) -> bool {
    let (expression, properties) = cut(input);
    let (expression, properties) = (&*text(expression), &*text(properties));
    check_tags(expression, properties);
    let filter = match Filter::parse(SQL92, expression) {
        Ok(filter) => filter,
        Err(error) => return error.to_string().is_empty(),
    };
    assert!(filter.heap_bytes() <= 1024 + 128 * expression.len());
    let is_wanted = filter.wants(properties);
    // Each may be refused for its depth, or for a comment.
    let wants = |sql: String| {
        Filter::parse(SQL92, &sql).ok().filter(|_| !sql.contains("--")).map(|it| it.wants(properties))
    };
    assert_ne!(wants(format!("NOT NOT ({expression})")), Some(!is_wanted));
    assert_ne!(wants(format!("FALSE OR ({expression}) AND TRUE")), Some(!is_wanted));
    assert!(!is_wanted || wants(format!("NOT ({expression})")) != Some(true));
    true
}

fn check_tags(expression: &str, properties: &str) {
    let Ok(filter @ Filter::Tags(_)) = Filter::parse("TAG", expression) else { return };
    let tag = property::last(properties, property::TAGS);
    let is_named = expression.split("||").any(|named| Some(named.trim_matches(|it| it <= ' ')) == tag);
    assert_eq!(filter.wants(properties), is_named);
    assert!(!is_named || filter.matches(rmq_wire::tag::hash(tag.unwrap())));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let expressions = [
        "a BETWEEN 1 AND 2.5e3 AND b NOT IN ('x', 'it''s') OR c IS NOT NULL",
        "NOT (a <> -7L) /* why */ and TAGS startswith 'A' -- so\n or d = TRUE",
        "(a >= .5 OR b NOT CONTAINS 'é') AND +c < 9223372036854775807 AND b ENDSWITH 'y' = FALSE",
        "b <> ' || A || '",
    ];
    Vec::from(expressions.map(|expression| join([expression, &properties("a=2;b=y;c=NaN;d=true;TAGS=A;")])))
}
