//! A table of plain text, and its terminal and Markdown forms.

pub struct Table {
    pub title: String,
    /// How to read it; may be empty.
    pub note: String,
    pub columns: Vec<&'static str>,
    /// So many leading columns hold words. The rest hold figures and align right.
    pub text_columns: usize,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn to_terminal(&self) -> String {
        let header: Vec<String> = self.columns.iter().map(|&name| name.into()).collect();
        let rows = self.rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect());
        let mut lines: Vec<Vec<String>> = std::iter::once(header).chain(rows).collect();
        let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..self.columns.len()).map(width).collect();
        lines.insert(1, widths.iter().map(|&width| "─".repeat(width)).collect());
        let pad = |(column, (cell, &width)): (usize, (&String, &usize))| {
            if column < self.text_columns { format!("{cell:<width$}") } else { format!("{cell:>width$}") }
        };
        let mut text = format!("{}\n", printable(&self.title));
        for line in &lines {
            text += line.iter().zip(&widths).enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end();
            text.push('\n');
        }
        text
    }

    pub fn to_markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let rule = |column| if column < self.text_columns { "---".into() } else { "--:".into() };
        let mut text = format!("### {}\n\n", markdown(&self.title));
        if !self.note.is_empty() {
            text += &format!("{}\n\n", markdown(&self.note));
        }
        text += &line(self.columns.iter().map(|name| markdown(name)).collect());
        text += &line((0..self.columns.len()).map(rule).collect());
        text.extend(self.rows.iter().map(|row| line(row.iter().map(|cell| markdown(cell)).collect())));
        text
    }
}

/// Text that cannot steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Text that stays text in Markdown. An underscore inside a word needs no escape.
pub fn markdown(text: &str) -> String {
    let mut escaped = String::new();
    for character in printable(text).chars() {
        let opens_emphasis = character == '_' && !escaped.ends_with(char::is_alphanumeric);
        if opens_emphasis || r"\`*[]<>|&~".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(cell: &str) -> Table {
        let rows = vec![vec![cell.into(), "5 µs".into()]];
        Table { title: "T".into(), note: String::new(), columns: vec!["a", "b"], text_columns: 1, rows }
    }

    #[test]
    fn a_cell_cannot_break_out_of_a_markdown_row() {
        let text = table("x|<b>\n_y_ SYNC_FLUSH").to_markdown();
        assert_eq!(text.lines().last(), Some(r"| x\|\<b\> \_y_ SYNC_FLUSH | 5 µs |"));
    }

    #[test]
    fn terminal_columns_line_up_and_hold_no_control_characters() {
        assert_eq!(table("\x1b[m").to_terminal(), "T\na       b\n───  ────\n [m  5 µs\n");
    }
}
