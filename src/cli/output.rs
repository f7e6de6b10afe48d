//! Results, for people or for programs. Tables are drawn from the same objects that `--json` prints.

use anyhow::Result;
use serde_json::Value;

use super::format::safe_json;
use super::moment;
use super::terminal::{print, printable};

const EXCERPT_CHARACTERS_MAX: usize = 60;

/// A heading, the member of each row that goes under it, and how that is shown.
pub type Column = (&'static str, &'static str, Cell);

#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Text,
    /// The start of a text.
    Excerpt,
    Number,
    /// Milliseconds since 1970.
    Time,
    /// Milliseconds.
    Span,
}

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Output {
    /// Print one JSON document
    #[arg(long, global = true)]
    pub json: bool,
}

impl Output {
    /// `draw` gives the blocks that people see.
    pub fn show(self, document: &Value, draw: impl FnOnce(&Value) -> Vec<String>) -> Result<()> {
        if self.json {
            return print((safe_json(document) + "\n").as_bytes());
        }
        let mut blocks = draw(document);
        blocks.retain(|block| !block.is_empty());
        print(blocks.join("\n").as_bytes())
    }

    pub fn table(self, rows: Vec<Value>, columns: &[Column]) -> Result<()> {
        self.show(&rows.into(), |rows| vec![table(rows, columns)])
    }

    /// For people, a line for each row.
    pub fn lines(self, rows: Vec<Value>, line: impl Fn(&Value) -> String) -> Result<()> {
        let line = |row| printable(line(row).as_bytes()) + "\n";
        let text = if self.json { String::new() } else { rows.iter().map(line).collect() };
        self.show(&rows.into(), |_| vec![text])
    }
}

pub fn rows(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// It is empty if the list is.
pub fn table(list: &Value, columns: &[Column]) -> String {
    if rows(list).is_empty() {
        return String::new();
    }
    let mut lines = vec![Vec::from_iter(columns.iter().map(|column| column.0.to_owned()))];
    lines.extend(
        rows(list).iter().map(|row| columns.iter().map(|&(_, name, cell)| cell.show(&row[name])).collect()),
    );
    align(&lines, |index| matches!(columns[index].2, Cell::Number | Cell::Span))
}

/// One object, with a line for each member that it has.
pub fn fields(object: &Value, columns: &[Column]) -> String {
    let present =
        columns.iter().map(|&(label, name, cell)| vec![format!("{label}:"), cell.show(&object[name])]);
    align(&Vec::from_iter(present.filter(|line| line[1] != "-")), |_| false)
}

fn align(lines: &[Vec<String>], is_right: impl Fn(usize) -> bool) -> String {
    let width = |index: usize| lines.iter().map(|line| line[index].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..lines.first().map_or(0, Vec::len)).map(width));
    let pad = |(index, text): (usize, &String)| {
        let padding = " ".repeat(widths[index] - text.chars().count());
        if is_right(index) { padding + text } else { format!("{text}{padding}") }
    };
    let join = |line: &Vec<String>| Vec::from_iter(line.iter().enumerate().map(pad)).join("  ");
    lines.iter().map(|line| format!("{}\n", join(line).trim_end())).collect()
}

impl Cell {
    fn show(self, value: &Value) -> String {
        let text = match (self, value.as_i64()) {
            (Self::Time, Some(ms)) => moment::show(ms),
            (Self::Span, Some(ms)) => moment::show_span(ms.max(0) as u64),
            _ => plain(value),
        };
        let text = match text.char_indices().nth(EXCERPT_CHARACTERS_MAX) {
            Some((end, _)) if self == Self::Excerpt => format!("{}...", &text[..end]),
            _ => text,
        };
        if text.is_empty() { "-".into() } else { printable(text.as_bytes()).replace('\t', "\\t") }
    }
}

/// Without quotes or brackets.
pub fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Bool(is_so) => if *is_so { "yes" } else { "no" }.into(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(plain)).join(", "),
        Value::Object(members) => {
            Vec::from_iter(members.iter().map(|(name, value)| format!("{name}={}", plain(value)))).join(", ")
        }
    }
}

/// Such as `1 queue` or `8 queues`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[test]
fn columns_line_up_and_text_stays_text() {
    let list =
        serde_json::json!([{ "name": "a\u{1b}\tb", "count": 5 }, { "count": 1_234_567, "age": 61_000 }]);
    let columns =
        [("NAME", "name", Cell::Text), ("COUNT", "count", Cell::Number), ("AGE", "age", Cell::Span)];
    let lines =
        [r"NAME          COUNT    AGE", r"a\u{1b}\tb        5      -", r"-           1234567  1m01s", ""];
    assert_eq!(table(&list, &columns), lines.join("\n"));
}
